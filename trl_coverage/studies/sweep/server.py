"""Samples from an OpenAI-compatible server, one request each."""

import json
import os
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from ...core.secrets import public_url
from ...data.prompts import Prompt
from ...data.turns import with_arguments_as_text
from ...errors import SetupError
from ...sampling.replies import Reply, reply_in
from ...sampling.settings import first_stop, random_stream
from ...sampling.statistics import NO_STATISTICS
from ...sampling.store import add_setting, stored_settings
from ..drawing import Missing, Record, record_of
from .config import SweepConfig
from .serving import Measured, generation_settings, vllm_parameters

if TYPE_CHECKING:
    from openai import OpenAI

KEY_VARIABLE = "TRL_COVERAGE_API_KEY"  # not OPENAI_API_KEY, which must not reach whatever host a recipe names
RETRIES, TIMEOUT, LISTING_TIMEOUT, FIRST_PAUSE = 6, 1800, 30, 0.05
_CARRIES_ON = "The samples so far are kept, and the same command carries on."


class Server:
    def __init__(self, config: SweepConfig) -> None:
        assert config.server_url is not None
        self.config, self.end_tokens, self.statistics = config, list[int](), NO_STATISTICS
        url = urlsplit(config.server_url)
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
        with self._client() as client:
            self.root = self._reported_root(client)
        stored = {} if config.overwrite_output_dir else stored_settings(config.folder)
        if stored.get("served_model") == config.model_name_or_path:
            if self.root and "served_root" not in stored:
                add_setting(config.folder, "served_root", self.root)
            self.root = self.root or stored.get("served_root")  # a full store is scored with the server down

    @property
    def identity(self) -> dict[str, Any]:
        return {"served_model": self.config.model_name_or_path} | ({"served_root": self.root} if self.root else {})

    def draw(self, prompts: Sequence[Prompt], missing: Missing) -> Iterator[list[Record]]:
        import openai

        with self._client() as client:
            try:
                for batch in self._draw(client, ((prompt, *each) for prompt in prompts for each in missing(prompt))):
                    # A server can come back with other weights between two tries of one request.
                    if self.root and (root := self._reported_root(client)) not in (None, self.root):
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

    def _client(self) -> "OpenAI":
        import openai

        headers: dict[str, Any] = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        headers |= {"Authorization": f"Basic {self._basic}"} if self._basic else {}
        return openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            max_retries=RETRIES,
            timeout=TIMEOUT,
            default_headers=headers,
        )

    def _reported_root(self, client: "OpenAI") -> str | None:
        """The weights behind the model's name, if the server says."""
        import openai

        try:
            listing: Any = client.get("/models", cast_to=object, options={"max_retries": 1, "timeout": LISTING_TIMEOUT})
            models = listing["data"]
            (own,) = [each for each in models if each["id"] == self.config.model_name_or_path] or models
            return public_url(own["root"]) if isinstance(own["root"], str) else None
        except (openai.APIError, LookupError, TypeError, ValueError):
            return None

    def _quoted(self, said: object) -> str:
        """A server may repeat the credentials that it got."""
        text = public_url(str(said))
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return repr(text[:500])

    def _draw(self, client: "OpenAI", requests: Iterator[tuple[Prompt, float, int]]) -> Iterator[list[Record]]:
        import openai

        first = next(requests)
        try:
            yield [self._ask(client, *first)]
        except openai.UnprocessableEntityError:  # `transformers serve` takes a generation config instead
            self._takes_vllm_fields = False
            yield [self._ask(client, *first)]
        yield from self._ask_all(client, requests)

    def _ask_all(self, client: "OpenAI", requests: Iterator[tuple[Prompt, float, int]]) -> Iterator[list[Record]]:
        """After a failure, what is already under way is still collected."""
        ended, running, failure = SimpleQueue[Record | Exception](), 0, None

        def ask(prompt: Prompt, temperature: float, sample_index: int) -> None:
            try:
                ended.put(self._ask(client, prompt, temperature, sample_index))
            except Exception as error:
                ended.put(error)

        while True:
            for request in islice(requests, 0 if failure else self.config.server_concurrency - running):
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

    def _ask(self, client: "OpenAI", prompt: Prompt, temperature: float, sample_index: int) -> Record:
        decoding, is_text = self.config.decoding, isinstance(prompt.content, str)
        stream = random_stream(decoding.seed, prompt.id, temperature, sample_index)
        body: dict[str, Any] = {"model": self.config.model_name_or_path, "n": 1, "seed": int(stream.integers(2**31))}
        body |= self._parameters(temperature) | ({"prompt": prompt.content} if is_text else _conversation(prompt))
        reply = self._whole_reply(client, "/completions" if is_text else "/chat/completions", body, prompt.where)
        end = first_stop(reply.text, decoding.stop)  # some servers keep the stop string
        drawn = {"text": reply.text[:end], "finish_reason": reply.finish_reason if end is None else "stop"}
        return record_of(prompt, {"temperature": temperature, "sample_index": sample_index, **drawn})

    def _whole_reply(self, client: "OpenAI", path: str, body: dict[str, Any], where: str) -> Reply:
        """The client retries a failed request, but one that is aborted comes back with status 200."""
        for tries in range(1 + RETRIES):
            time.sleep(tries and FIRST_PAUSE * 2 ** (tries - 1))
            try:
                sent = client.post(path, body=body, cast_to=object)
            except Exception as error:
                error.add_note(where)
                raise
            choices = sent.get("choices") if isinstance(sent, dict) and not sent.get("error") else None
            if isinstance(choices, list) and choices and (reply := reply_in(choices[0])) and reply.finish_reason:
                return reply
        raise SetupError(
            f"The server at {self.host} aborted the prompt of {where}, or sent no finished completion, {1 + RETRIES} "
            f"times. It last said {self._quoted(sent)}. {_CARRIES_ON}"
        )

    def _parameters(self, temperature: float) -> dict[str, Any]:
        measured, limit = Measured(self.config.decoding), self.config.decoding.max_new_tokens
        given = vllm_parameters(temperature, measured) | {"max_tokens": limit}
        if self._takes_vllm_fields:
            return given
        standard = {
            name: value for name, value in given.items() if name not in ("top_k", "min_p", "repetition_penalty")
        }
        settings = generation_settings(temperature, measured) | {"max_new_tokens": limit}
        return standard | {"generation_config": json.dumps(settings)}


def _conversation(prompt: Prompt) -> dict[str, Any]:
    template, fields = dict(prompt.template_kwargs), dict[str, Any](messages=with_arguments_as_text(prompt.content))
    if "tools" in template:  # shown to the model, but a call stays in the text
        fields |= {"tools": template.pop("tools"), "tool_choice": "none"}
    return fields | ({"chat_template_kwargs": template} if template else {})
