"""The measured set-up, in the forms that serving needs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from ...core.prompt_format import PromptFormat
from ...sampling.settings import Decoding

SERVING_FILE = "generation_config.json"


@dataclass(frozen=True)
class Measured:
    """How samples were drawn. Of those made elsewhere, only the temperature is known."""

    decoding: Decoding
    end_tokens: Sequence[int] = ()
    turned_into: PromptFormat | None = None  # where the model did not get the prompts as typed

    @classmethod
    def in_header(cls, settings: Mapping[str, Any]) -> Self | None:
        if "max_new_tokens" not in settings:
            return None
        given = {each.name: settings[each.name] for each in fields(Decoding) if each.name in settings}
        return cls(Decoding(**given), settings.get("end_tokens", ()), settings.get("prompt_format"))


def serving_notes(measured: Measured | None) -> Iterator[str]:
    if measured is None:
        yield (
            "Only the temperature of these samples is known, so the generation config holds no more. Add the top-k, "
            "top-p, penalties and end tokens that they were drawn with."
        )
    elif measured.turned_into:
        how = "through the chat template" if measured.turned_into == "chat" else "as plain text, with no chat template"
        yield f"The prompts reached the model {how}. Serve it the same way."


def generation_settings(temperature: float, measured: Measured | None) -> dict[str, Any]:
    """Each neutral value is spelt out, because an unset one is filled from the model's config or with `top_k=50`.

    There is no length limit: a study's suits its own prompts and budget, and would cut real replies short.
    """
    settings: dict[str, Any] = {"do_sample": temperature > 0, "temperature": temperature or None}
    if measured is not None:
        decoding = measured.decoding
        settings |= {"num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        settings |= {"min_length": 0, "min_new_tokens": 0, "suppress_tokens": [], "begin_suppress_tokens": []}
        settings |= {"stop_strings": list(decoding.stop) or None, "eos_token_id": list(measured.end_tokens) or None}
        if temperature > 0:
            settings |= {"top_k": decoding.top_k or 0, "top_p": decoding.top_p or 1.0, "min_p": 0.0, "typical_p": 1.0}
            settings |= {"epsilon_cutoff": 0.0, "eta_cutoff": 0.0}
    return {name: value for name, value in settings.items() if value is not None}


def vllm_parameters(temperature: float, measured: Measured | None) -> dict[str, Any]:
    """What vLLM would otherwise take from the model's generation config, and the two penalties."""
    settings: dict[str, Any] = {"temperature": temperature}
    if measured is not None:
        decoding = measured.decoding
        settings |= {"top_k": decoding.top_k or -1, "top_p": decoding.top_p or 1.0, "min_p": 0.0}
        settings |= {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
        lists = {"stop": list(decoding.stop), "stop_token_ids": list(measured.end_tokens)}
        settings |= {name: values for name, values in lists.items() if values}
    return settings


def vllm_call(temperature: float, measured: Measured | None) -> str:
    settings = vllm_parameters(temperature, measured) | {"max_tokens": None}  # its default is a cap of 16
    return f"SamplingParams({', '.join(f'{name}={value!r}' for name, value in settings.items())})"
