"""The measured set-up, in the forms that serving needs."""

from typing import Any

from ...sampling.settings import Decoding


def generation_settings(temperature: float, decoding: Decoding | None, end_tokens: list[int]) -> dict[str, Any]:
    """Each neutral value is spelt out, because an unset one is filled from the model's config or with `top_k=50`.

    `decoding` is None for samples made elsewhere, of which only the temperature is known.
    """
    settings: dict[str, Any] = {"do_sample": temperature > 0, "num_beams": 1}
    settings |= {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "min_length": 0, "min_new_tokens": 0}
    settings |= {"suppress_tokens": [], "begin_suppress_tokens": []}
    if temperature > 0:
        settings |= {"temperature": temperature, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "typical_p": 1.0}
        settings |= {"epsilon_cutoff": 0.0, "eta_cutoff": 0.0}
        if decoding is not None:
            settings |= {"top_k": decoding.top_k or 0, "top_p": decoding.top_p or 1.0}
    if decoding is not None:
        settings |= {"max_new_tokens": decoding.max_new_tokens, "stop_strings": list(decoding.stop) or None}
        settings |= {"eos_token_id": end_tokens or None}
    return {name: value for name, value in settings.items() if value is not None}


def vllm_parameters(temperature: float, decoding: Decoding | None) -> dict[str, Any]:
    """All that vLLM would otherwise take from the model's generation config, and the two penalties."""
    settings: dict[str, Any] = {"temperature": temperature, "top_k": -1, "top_p": 1.0, "min_p": 0.0}
    settings |= {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
    if decoding is not None:
        settings |= {"top_k": decoding.top_k or -1, "top_p": decoding.top_p or 1.0}
        settings |= {"max_tokens": decoding.max_new_tokens, "stop": list(decoding.stop)}
    return settings


def vllm_call(temperature: float, decoding: Decoding | None, end_tokens: list[int]) -> str:
    settings = vllm_parameters(temperature, decoding) | ({"stop_token_ids": end_tokens} if end_tokens else {})
    return f"SamplingParams({', '.join(f'{name}={value!r}' for name, value in settings.items())})"
