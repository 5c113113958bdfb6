"""Our sampler against transformers' `generate`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from transformers import PreTrainedTokenizerBase

from trl_coverage.core.modes import without_cudnn_attention
from trl_coverage.sampling.sample import sample
from trl_coverage.sampling.types import Sample

from .race import Track, Turn
from .types import Speed

TEMPERATURES, SAMPLES, ROWS = (0.7, 1.0, 1.3), 10, 120


@without_cudnn_attention()  # as a careful user would, since each step has a new shape
def race_sampling(
    track: Track, job: str, turns: Sequence[list[str]], tokenizer: PreTrainedTokenizerBase, new_tokens: int
) -> Speed:
    """`turns` has each turn's prompts. Both draw `ROWS` samples at once, and stock one temperature at a time."""
    model: Any = track.model
    drawn, at_once = list[list[Sample]](), ROWS // SAMPLES
    settings = {"do_sample": True, "top_k": 0, "max_new_tokens": new_tokens, "pad_token_id": tokenizer.eos_token_id}

    def stock(prompts: list[str]) -> None:
        for start in range(0, len(prompts), at_once):
            inputs = tokenizer(prompts[start : start + at_once], return_tensors="pt", padding=True, padding_side="left")
            for temperature in TEMPERATURES:
                model.generate(
                    **inputs.to(model.device), temperature=temperature, num_return_sequences=SAMPLES, **settings
                )

    draw = partial(sample, model, tokenizer, temperatures=TEMPERATURES, num_samples=SAMPLES, max_new_tokens=new_tokens)

    def ours(prompts: list[str]) -> None:
        drawn.append(draw(prompts, batch_size=ROWS))

    def operations(prompts: list[str], samples: list[Sample]) -> float:
        lengths = [len(ids) for ids in tokenizer(prompts)["input_ids"]]
        steps = {(s.prompt_index, *s.token_ids[:end]) for s in samples for end in range(1, len(s.token_ids))}
        attended = sum(n * (n + 1) // 2 for n in lengths) + sum(lengths[each[0]] + len(each) - 1 for each in steps)
        return track.operations(sum(lengths) + len(steps), attended, len(prompts) + len(steps), passes=1)

    asides = {"ours at its default batch": draw} if track.on_gpu else {}
    ways: dict[str, Callable[[list[str]], object]] = {"`generate`": stock, "ours": ours, **asides}
    contenders = {name: [Turn(partial(way, some), len(some)) for some in turns] for name, way in ways.items()}
    return track.race(job, contenders, lambda: sum(map(operations, turns[1:], drawn[1:])), asides)
