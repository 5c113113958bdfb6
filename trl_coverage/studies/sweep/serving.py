"""The measured set-up, in the forms that serving needs. Of samples made elsewhere only the temperature is known."""

from collections.abc import Iterator
from dataclasses import replace

from transformers import GenerationConfig

from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.types import ModelIdentity
from trl_coverage.sampling.vllm import HOTTEST, MOST_STOPS, SHOWING_SPECIAL_TOKENS, may_be_special

SERVING_FILE = "generation_config.json"


def serving_notes(temperature: float, drawn: Provenance | None) -> Iterator[str]:
    if temperature > HOTTEST:
        yield f"vLLM cannot serve T = {temperature:g}: it takes temperatures up to {HOTTEST:g}. transformers can."
    if drawn and (count := len(drawn.params.stop)):
        more = f" It takes {MOST_STOPS} unless it starts with VLLM_MAX_STOP_STRINGS={count}." * (count > MOST_STOPS)
        yield f"vLLM does not read stop strings from {SERVING_FILE}, so send them with each request.{more}"
    if drawn is None:
        yield (
            "Only the temperature of these samples is known, so the generation config holds no more. Add the top-k, "
            "top-p, penalties and end tokens that they were drawn with."
        )
    elif drawn.prompt_format:
        how = "through the chat template" if drawn.prompt_format == "chat" else "as plain text, with no chat template"
        yield f"The prompts reached the model {how}. Serve it the same way."


def generation_config(temperature: float, drawn: Provenance | None) -> GenerationConfig:
    # vLLM does not read `do_sample`, and transformers will not save a temperature of 0. Both read a top-k of 1.
    if drawn is None:
        return GenerationConfig(do_sample=True, temperature=temperature or None, top_k=None if temperature else 1)
    params = drawn.params.at(temperature) if temperature else replace(drawn.params.untempered, top_k=1)
    return GenerationConfig(**params.for_transformers(), eos_token_id=_end_tokens(drawn))


def vllm_call(temperature: float, drawn: Provenance | None) -> str:
    settings: dict = drawn.params.at(temperature).for_vllm() if drawn else {"temperature": temperature}
    if drawn and (tokens := _end_tokens(drawn)):
        settings["stop_token_ids"] = [*tokens]
    if drawn and may_be_special(drawn.params.stop):
        settings |= SHOWING_SPECIAL_TOKENS
    settings["max_tokens"] = None  # its default is a cap of 16
    return f"SamplingParams({', '.join(f'{name}={value!r}' for name, value in settings.items())})"


def _end_tokens(drawn: Provenance) -> list[int] | None:
    return (drawn.identity.end_tokens or None) if isinstance(drawn.identity, ModelIdentity) else None
