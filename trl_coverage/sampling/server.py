"""Samples from an OpenAI-compatible server, one request each."""

import json
import os
import time
from base64 import b64encode
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any
from urllib.parse import unquote, urlsplit

import openai

from trl_coverage.core.reasoning import MARKERS
from trl_coverage.core.secrets import public_url
from trl_coverage.data.prompts import Prompt
from trl_coverage.data.turns import with_arguments_as_text
from trl_coverage.errors import SetupError

from .params import SamplingParams
from .replies import Reply, reply_in
from .spelling import first_stop
from .store import add_setting, stored_in
from .types import Request, Sample, ServedIdentity
from .vllm import HOTTEST, MOST_STOPS, SHOWING_SPECIAL_TOKENS, may_be_special

KEY_VARIABLE = "TRL_COVERAGE_API_KEY"  # not OPENAI_API_KEY, which must not reach whatever host a recipe names
RETRIES, TIMEOUT, LISTING_TIMEOUT, FIRST_PAUSE = 6, 1800, 30, 0.05
_CARRIES_ON = "The samples so far are kept, and the same command carries on."
_OPENAI_FIELDS = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "stop", "max_tokens")


class ServerSampler:
    def __init__(self, server_url: str, model: str, concurrency: int) -> None:
        self.model, self.concurrency, url = model, concurrency, urlsplit(server_url)
        if "@" in url.path + url.query + url.fragment:
            raise SetupError(
                "In a password in `server_url`, write %2F for /, %3F for ? and %23 for #. Elsewhere, %40 for @."
            )
        login, _, self.host = url.netloc.rpartition("@")
        self.url = url._replace(netloc=self.host, path=url.path.rstrip("/") or "/v1").geturl()
        # In a header, the login stays out of the client's logs and errors.
        self._basic = login and b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
        self._key = os.environ.get(KEY_VARIABLE)
        self._secrets = [each for each in (self._basic, self._key, unquote(url.password or login)) if each]
        self._takes_vllm_fields = True
        self.hidden: Collection[str] = ()  # the model's special tokens that are no part of a text, where they are known
        with self._client() as client:
            listed = self._listing(client)
        self.root, self._engine = _root_in(listed), listed.get("owned_by")

    def problems(self, temperatures: Sequence[float]) -> Iterator[str]:
        if self._engine == "vllm" and max(temperatures) > HOTTEST:
            yield f"vLLM takes temperatures up to {HOTTEST:g}, and `temperatures` has {max(temperatures):g}."

    def identity(self, resumed: Path | None) -> ServedIdentity:
        """A `resumed` store that knows no root learns it, and a full one can be scored with the server down."""
        stored = resumed and (found := stored_in(resumed)) and found.provenance.identity
        if resumed and isinstance(stored, ServedIdentity) and stored.served_model == self.model:
            if self.root and not stored.served_root:
                add_setting(resumed, "served_root", self.root)
            self.root = self.root or stored.served_root
        return ServedIdentity(self.model, self.root)

    def draw(self, requests: Sequence[Request]) -> Iterator[list[Sample]]:
        with self._client() as client:
            try:
                for batch in self._draw(client, ((each, n) for each in requests for n in each.sample_indices)):
                    # A server can come back with other weights between two tries of one request.
                    if self.root and (root := _root_in(self._listing(client))) not in (None, self.root):
                        raise SetupError(
                            f"The weights at {self.host} changed from {self.root!r} to {root!r}. Serve the first "
                            "again, or choose another `output_dir`."
                        )
                    yield batch
            except openai.APIError as error:
                hint = f" Put its key in {KEY_VARIABLE}." * isinstance(error, openai.AuthenticationError)
                raise SetupError(
                    f"The server at {self.host} failed on the prompt of {error.__notes__[-1]}: "
                    f"{self._quoted(str(error))}.{hint} {_CARRIES_ON}"
                ) from None

    def _client(self) -> openai.OpenAI:
        headers: dict[str, str | openai.Omit] = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        headers |= {"Authorization": f"Basic {self._basic}"} if self._basic else {}
        return openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            max_retries=RETRIES,
            timeout=TIMEOUT,
            default_headers=headers,  # type: ignore[arg-type]
        )

    def _listing(self, client: openai.OpenAI) -> dict[str, object]:
        """What the server says of the model, if anything."""
        try:
            sent: Any = client.get("/models", cast_to=object, options={"max_retries": 1, "timeout": LISTING_TIMEOUT})
            models = sent["data"]
            (own,) = [each for each in models if each["id"] == self.model] or models
            return dict(own)
        except (openai.APIError, LookupError, TypeError, ValueError):
            return {}

    def _quoted(self, said: object) -> str:
        """A server may repeat the credentials that it got."""
        text = public_url(str(said))
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return repr(text[:500])

    def _draw(self, client: openai.OpenAI, requests: Iterator[tuple[Request, int]]) -> Iterator[list[Sample]]:
        first = next(requests)
        try:
            yield [self._ask(client, *first)]
        except openai.UnprocessableEntityError:  # `transformers serve` takes a generation config instead
            self._takes_vllm_fields = False
            yield [self._ask(client, *first)]
        yield from self._ask_all(client, requests)

    def _ask_all(self, client: openai.OpenAI, requests: Iterator[tuple[Request, int]]) -> Iterator[list[Sample]]:
        """After a failure, what is already under way is still collected."""
        ended, running, failure = SimpleQueue[Sample | Exception](), 0, None

        def ask(request: Request, sample_index: int) -> None:
            try:
                ended.put(self._ask(client, request, sample_index))
            except Exception as error:
                ended.put(error)

        while True:
            for request in islice(requests, 0 if failure else self.concurrency - running):
                Thread(target=ask, args=request, daemon=True).start()  # so that Ctrl-C waits for no reply
                running += 1
            if not running:
                break
            done = [ended.get() for _ in range(ended.qsize() or 1)]
            running -= len(done)
            failure = failure or next((each for each in done if isinstance(each, Exception)), None)
            yield [each for each in done if not isinstance(each, Exception)]
        if failure:
            raise failure

    def _ask(self, client: openai.OpenAI, request: Request, sample_index: int) -> Sample:
        prompt, params, asked = request.prompt, request.params, _prompt_fields(request.prompt)
        if self._engine == "llamacpp" and "messages" in asked and may_be_special(params.stop):
            # Its chat replies never show such a token, so it renders the prompt and then continues that as text.
            rendered = _post(client, f"{self.url.removesuffix('/v1')}/apply-template", asked, prompt.where)
            asked = {"prompt": rendered["prompt"]}
        body = {"model": self.model, "n": 1, "seed": int(request.stream(sample_index).integers(2**31))}
        path = "/completions" if "prompt" in asked else "/chat/completions"
        reply = self._whole_reply(client, path, body | self._parameters(params) | asked, prompt.where)
        end = first_stop(reply.text, params.stop)  # some servers keep the stop string, and they get only a few
        text = reply.text[:end]
        for special in self.hidden:
            text = text.replace(special, "")
        return Sample(
            prompt_index=request.prompt_index,
            temperature=params.temperature,
            sample_index=sample_index,
            text=text,
            finish_reason=reply.finish_reason if end is None else "stop",
        )

    def _whole_reply(self, client: openai.OpenAI, path: str, body: dict[str, object], where: str) -> Reply:
        """The client retries a failed request, but one that is aborted comes back with status 200."""
        for tries in range(1 + RETRIES):
            time.sleep(tries and FIRST_PAUSE * 2 ** (tries - 1))
            sent = _post(client, path, body, where)
            choices = sent.get("choices") if isinstance(sent, dict) and not sent.get("error") else None
            if isinstance(choices, list) and choices and (reply := reply_in(choices[0])) and reply.finish_reason:
                return reply
        raise SetupError(
            f"The server at {self.host} aborted the prompt of {where}, or sent no finished completion, {1 + RETRIES} "
            f"times. It last said {self._quoted(sent)}. {_CARRIES_ON}"
        )

    def _parameters(self, params: SamplingParams) -> dict[str, object]:
        # Special tokens are asked for where they can be removed again, or may end a sample.
        special = may_be_special(params.stop)
        shown = {**SHOWING_SPECIAL_TOKENS, "preserved_tokens": [*special, *MARKERS, *MARKERS.values()]}
        params = replace(params, stop=params.stop[:MOST_STOPS])
        given = {**params.for_vllm(), "max_tokens": params.max_new_tokens}
        if self._takes_vllm_fields:
            # llama.cpp would apply the temperature after the cuts, and shows only the special tokens that it is given.
            order = {"samplers": ["temperature", "top_k", "top_p", "min_p"]} if params.truncates else {}
            return {**given, **order, **(shown if self.hidden or special else {})}
        config = json.dumps(params.for_transformers() | {"max_new_tokens": params.max_new_tokens})
        return {**{name: given[name] for name in _OPENAI_FIELDS if name in given}, "generation_config": config}


def _post(client: openai.OpenAI, path: str, body: dict[str, object], where: str) -> Any:
    try:
        return client.post(path, body=body, cast_to=object)
    except Exception as error:
        error.add_note(where)
        raise


def _root_in(listed: dict[str, object]) -> str | None:
    """The weights behind the model's name."""
    return public_url(root) if isinstance(root := listed.get("root"), str) else None


def _prompt_fields(prompt: Prompt) -> dict[str, object]:
    if isinstance(prompt.content, str):
        return {"prompt": prompt.content}
    template, fields = dict(prompt.template_kwargs), dict[str, object](messages=with_arguments_as_text(prompt.content))
    if "tools" in template:  # shown to the model, but a call stays in the text
        fields |= {"tools": template.pop("tools"), "tool_choice": "none"}
    return fields | ({"chat_template_kwargs": template} if template else {})
