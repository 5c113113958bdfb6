"""Samples from an OpenAI-compatible server, one request each."""

import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from ...data.prompts import Prompt
from ...errors import SetupError
from ...sampling.settings import first_stop, random_stream
from ...sampling.statistics import NO_STATISTICS
from ..drawing import Missing, Record, record_of
from .config import SweepConfig
from .serving import generation_settings, vllm_parameters

KEY_VARIABLE = "TRL_COVERAGE_API_KEY"  # not OPENAI_API_KEY, which must not reach whatever host a recipe names
RETRIES, TIMEOUT = 6, 1800


class Server:
    def __init__(self, config: SweepConfig) -> None:
        assert config.server_url is not None
        self.config, self.end_tokens, self.statistics = config, list[int](), NO_STATISTICS
        url = urlsplit(config.server_url)
        self.url, self.host = url._replace(path=url.path.rstrip("/") or "/v1").geturl(), url.netloc.rpartition("@")[2]
        self._takes_vllm_fields = True

    @property
    def identity(self) -> dict[str, Any]:
        return {"served_model": self.config.model_name_or_path}

    def draw(self, prompts: Sequence[Prompt], missing: Missing) -> Iterator[list[Record]]:
        import openai

        withheld = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        options: dict[str, Any] = {"max_retries": RETRIES, "timeout": TIMEOUT, "default_headers": withheld}
        requests = ((prompt, *each) for prompt in prompts for each in missing(prompt))
        with openai.OpenAI(base_url=self.url, api_key=os.environ.get(KEY_VARIABLE) or "none", **options) as client:
            try:
                first = next(requests)
                try:
                    yield [self._ask(client, *first)]
                except openai.UnprocessableEntityError:  # `transformers serve` takes a generation config instead
                    self._takes_vllm_fields = False
                    yield [self._ask(client, *first)]
                yield from self._ask_all(client, requests)
            except openai.APIError as error:
                hint = f" Put its key in {KEY_VARIABLE}." * isinstance(error, openai.AuthenticationError)
                raise SetupError(
                    f"The server at {self.host} failed on the prompt of {error.__notes__[-1]}: "
                    f"{str(error)[:500]!r}.{hint} The samples so far are kept, and the same command carries on."
                ) from None

    def _ask_all(self, client: Any, requests: Iterator[tuple[Prompt, float, int]]) -> Iterator[list[Record]]:
        """After a failure, what is already under way is still collected."""
        most, running, failure = self.config.server_concurrency, set[Future[Record]](), None
        threads = ThreadPoolExecutor(most)
        try:
            while True:
                room = 0 if failure else most - len(running)
                running |= {threads.submit(self._ask, client, *each) for each in islice(requests, room)}
                if not running:
                    break
                done, running = wait(running, return_when=FIRST_COMPLETED)
                failure = failure or next((each.exception() for each in done if each.exception()), None)
                yield [each.result() for each in done if not each.exception()]
        finally:
            threads.shutdown(wait=False)
        if failure:
            raise failure

    def _ask(self, client: Any, prompt: Prompt, temperature: float, sample_index: int) -> Record:
        decoding, is_text = self.config.decoding, isinstance(prompt.content, str)
        stream = random_stream(decoding.seed, prompt.id, temperature, sample_index)
        body: dict[str, Any] = {"model": self.config.model_name_or_path, "n": 1, "seed": int(stream.integers(2**31))}
        body |= self._parameters(temperature) | ({"prompt": prompt.content} if is_text else _conversation(prompt))
        try:
            reply = client.post("/completions" if is_text else "/chat/completions", body=body, cast_to=object)
        except Exception as error:
            error.add_note(prompt.where)
            raise
        try:
            choice = reply["choices"][0]
            text, reason = (
                choice["text"] if is_text else choice["message"].get("content") or "",
                choice["finish_reason"],
            )
        except (LookupError, TypeError):
            raise SetupError(f"The reply from {self.host} holds no completion: {reply!r:.200}") from None
        end = first_stop(text, decoding.stop)  # some servers keep the stop string
        drawn = {"text": text[:end], "finish_reason": reason if end is None else "stop"}
        return record_of(prompt, {"temperature": temperature, "sample_index": sample_index, **drawn})

    def _parameters(self, temperature: float) -> dict[str, Any]:
        decoding = self.config.decoding
        given = {name: value for name, value in vllm_parameters(temperature, decoding).items() if value != []}
        if self._takes_vllm_fields:
            return given
        standard = {
            name: value for name, value in given.items() if name not in ("top_k", "min_p", "repetition_penalty")
        }
        return standard | {"generation_config": json.dumps(generation_settings(temperature, decoding, []))}


def _conversation(prompt: Prompt) -> dict[str, Any]:
    template, fields = dict(prompt.template_kwargs), dict[str, Any](messages=prompt.content)
    if "tools" in template:  # shown to the model, but a call stays in the text
        fields |= {"tools": template.pop("tools"), "tool_choice": "none"}
    return fields | ({"chat_template_kwargs": template} if template else {})
