"""The measured set-up, in the forms that serving needs. Of samples made elsewhere only the temperature is known."""

from collections.abc import Iterator

from transformers import GenerationConfig

from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.types import ModelIdentity

SERVING_FILE = "generation_config.json"


def serving_notes(drawn: Provenance | None) -> Iterator[str]:
    if drawn is None:
        yield (
            "Only the temperature of these samples is known, so the generation config holds no more. Add the top-k, "
            "top-p, penalties and end tokens that they were drawn with."
        )
    elif drawn.prompt_format:
        how = "through the chat template" if drawn.prompt_format == "chat" else "as plain text, with no chat template"
        yield f"The prompts reached the model {how}. Serve it the same way."


def generation_config(temperature: float, drawn: Provenance | None) -> GenerationConfig:
    if drawn is None:
        return GenerationConfig(do_sample=temperature > 0, temperature=temperature or None)
    return GenerationConfig(**drawn.params.at(temperature).for_transformers(), eos_token_id=_end_tokens(drawn))


def vllm_call(temperature: float, drawn: Provenance | None) -> str:
    settings: dict = drawn.params.at(temperature).for_vllm() if drawn else {"temperature": temperature}
    if drawn and (tokens := _end_tokens(drawn)):
        settings["stop_token_ids"] = [*tokens]
    settings["max_tokens"] = None  # its default is a cap of 16
    return f"SamplingParams({', '.join(f'{name}={value!r}' for name, value in settings.items())})"


def _end_tokens(drawn: Provenance) -> list[int] | None:
    return (drawn.identity.end_tokens or None) if isinstance(drawn.identity, ModelIdentity) else None
