"""Our sampler against transformers' `generate`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from transformers import PreTrainedTokenizerBase

from trl_coverage.core.modes import without_cudnn_attention
from trl_coverage.sampling.local.sampler import DEFAULT_BATCH_SIZE
from trl_coverage.sampling.sample import sample
from trl_coverage.sampling.types import Sample

from .race import Track, Turn
from .types import Speed

TEMPERATURES, SAMPLES = (0.7, 1.0, 1.3), 10


@without_cudnn_attention()  # as a careful user would, since each step has a new shape
def race_sampling(
    track: Track, job: str, turns: Sequence[list[str]], tokenizer: PreTrainedTokenizerBase, new_tokens: int
) -> Speed:
    """`turns` has each turn's prompts. Stock fills a batch of our size with prompts, and runs one temperature."""
    model: Any = track.model
    drawn, at_once = list[list[Sample]](), DEFAULT_BATCH_SIZE // SAMPLES
    settings = {"do_sample": True, "top_k": 0, "max_new_tokens": new_tokens, "pad_token_id": tokenizer.eos_token_id}

    def stock(prompts: list[str]) -> None:
        for start in range(0, len(prompts), at_once):
            inputs = tokenizer(prompts[start : start + at_once], return_tensors="pt", padding=True, padding_side="left")
            for temperature in TEMPERATURES:
                model.generate(
                    **inputs.to(model.device), temperature=temperature, num_return_sequences=SAMPLES, **settings
                )

    def ours(prompts: list[str]) -> None:
        drawn.append(
            sample(model, tokenizer, prompts, temperatures=TEMPERATURES, num_samples=SAMPLES, max_new_tokens=new_tokens)
        )

    def operations(prompts: list[str], samples: list[Sample]) -> float:
        lengths = [len(ids) for ids in tokenizer(prompts)["input_ids"]]
        steps = {(s.prompt_index, *s.token_ids[:end]) for s in samples for end in range(1, len(s.token_ids))}
        attended = sum(n * (n + 1) // 2 for n in lengths) + sum(lengths[each[0]] + len(each) - 1 for each in steps)
        return track.operations(sum(lengths) + len(steps), attended, len(prompts) + len(steps), passes=1)

    contenders = {way.__name__: [Turn(partial(way, some), len(some)) for some in turns] for way in (stock, ours)}
    return track.race(job, contenders, lambda: sum(map(operations, turns[1:], drawn[1:])))
