"""`sample`: the local sampler, for plain prompts that reach the model exactly as they are given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from trl_coverage.data.types import Content
from trl_coverage.errors import refuse

from .grid import grid_problems, total_problems
from .local.sampler import LocalSampler
from .params import SamplingParams, stop_strings
from .prompting import as_prompts
from .statistics import Statistics
from .types import Request, Sample

Count = TypeVar("Count", int, int | None)


def sample(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[Content],
    *,
    temperatures: Sequence[float] = (1.0,),
    num_samples: int = 1,
    max_new_tokens: int = 64,
    stop: Sequence[str] | None = None,
    seed: int = 0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    stratified: bool = False,
    batch_size: int | None = None,
    reshape: bool = False,
    reshape_top_k: int | None = None,
) -> list[Sample]:
    """Draw `num_samples` continuations of each prompt at each temperature, exactly from softmax(z / T).

    A prompt is text or a list of messages. Of the model's generation config only the end tokens are used, and a
    reply to messages also ends with the template's turn. With `stratified`, the samples of a prompt and temperature
    avoid each other: each is still an exact draw, but they are not independent.
    The result is ordered by prompt, then as `temperatures`, then by sample. See docs/reference/sampling.md.
    """
    num_samples, asked = _whole(num_samples), as_prompts(prompts)
    if isinstance(temperatures, torch.Tensor):
        temperatures = temperatures.tolist()
    params = SamplingParams(_whole(max_new_tokens), stop_strings(stop), seed, _whole(top_k), top_p, min_p)
    params = replace(params, stratified=num_samples) if stratified else params
    refuse([*grid_problems(temperatures, num_samples), *params.problems()])
    refuse(total_problems(len(prompts) * len(temperatures) * num_samples))
    grid = [params.at(t) for t in temperatures]
    requests = [Request(at, prompt, each, range(num_samples)) for at, prompt in enumerate(asked) for each in grid]
    statistics = Statistics(reshape, _whole(reshape_top_k))
    sampler = LocalSampler(model, tokenizer, _whole(batch_size), statistics, literal=True)
    place = {each.temperature: at for at, each in enumerate(grid)}
    drawn = (each for batch in sampler.draw(requests) for each in batch)
    return sorted(drawn, key=lambda each: (each.prompt_index, place[each.temperature], each.sample_index))


def _whole(count: Count) -> Count | int:
    """64.0 is 64."""
    return int(count) if isinstance(count, float) and count % 1 == 0 else count
