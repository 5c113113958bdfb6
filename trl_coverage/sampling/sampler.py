"""The project's one sampler."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .. import _trl
from ..data.prompts import prompt_key
from ..errors import SetupError, refuse
from ..models import tokenizer_of, underlying
from ..modes import in_mode
from .generate_decoder import GenerateDecoder
from .pooled_decoder import PooledDecoder, has_plain_cache
from .rows import Writer
from .settings import Decoding, Request, Sample, grid_problems, stop_strings, total_problems
from .statistics import NO_STATISTICS, Statistics
from .tree_decoder import TreeDecoder, takes_tree_masks

DEFAULT_BATCH_SIZE = 128


def sample(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[str | list[dict[str, Any]]],
    *,
    temperatures: Sequence[float] = (1.0,),
    num_samples: int = 1,
    max_new_tokens: int = 64,
    stop: Sequence[str] | None = None,
    seed: int = 0,
    top_k: int | None = None,
    top_p: float | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    reshape: bool = False,
    reshape_top_k: int | None = None,
) -> list[Sample]:
    """Draw `num_samples` continuations of each prompt at each temperature, exactly from softmax(z / T).

    A prompt is text or a list of messages. Of the model's generation config only the end tokens are used.
    The result is ordered by prompt, then as `temperatures`, then by sample. See docs/sweeps.md.
    """
    if isinstance(prompts, str) or any(isinstance(prompt, Mapping) for prompt in prompts):
        raise SetupError("`prompts` must be a list, with each prompt a text or a list of messages.")
    decoding = Decoding(max_new_tokens, stop_strings(stop), seed, top_k, top_p)
    refuse([*grid_problems(temperatures, num_samples), *total_problems(len(prompts) * len(temperatures) * num_samples)])
    sampler = Sampler(model, tokenizer, decoding, batch_size, Statistics(reshape, reshape_top_k))
    copies: Counter[str] = Counter()
    requests = []
    for index, prompt in enumerate(prompts):
        key, ids = prompt_key(prompt), sampler.encode(prompt)
        own_key = f"{key} {copies[key]}" if copies[key] else key  # a repeated prompt gets new samples
        copies[key] += 1
        requests += [Request(index, ids, own_key, float(t), n) for t in temperatures for n in range(num_samples)]
    ordered = [requests[at] for at in sampler.order([request.prompt_ids for request in requests])]
    drawn = {(s.prompt_index, s.temperature, s.sample_index): s for batch in sampler.run(ordered) for s in batch}
    return [drawn[request.prompt_index, request.temperature, request.sample_index] for request in requests]


def share_of(requests: Iterable[Request], rank: int, ranks: int, batch_size: int) -> Iterator[Request]:
    """One rank's requests: whole batches, dealt out in turn."""
    return (request for at, request in enumerate(requests) if at // batch_size % ranks == rank)


def end_tokens(generation_config: Any, tokenizer: Any) -> list[int]:
    """The generation config's, and the tokenizer's: training ends completions with it, and adapters save no config."""
    listed = generation_config.eos_token_id
    ids = [*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id]
    return sorted({token for token in ids if token is not None})


def encode_prompt(
    processor: Any, config: Any, prompt: Any, template_kwargs: Mapping[str, Any] | None, max_new_tokens: int
) -> tuple[int, ...]:
    """The prompt's tokens, as in training."""
    if isinstance(prompt, list) and not processor.chat_template:
        raise SetupError("The prompts are conversations, but the tokenizer has no chat template.")
    ids = _trl.prompt_token_ids(processor, prompt, template_kwargs or {})
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    if not ids:
        raise SetupError("A prompt has no tokens. To sample unprompted, give the model's start token as the prompt.")
    if limit and 0 < limit < len(ids) + max_new_tokens:
        raise SetupError(
            f"A prompt of {len(ids)} tokens and `max_new_tokens: {max_new_tokens}` exceed the "
            f"model's {limit} positions. It begins {str(prompt)[:60]!r}."
        )
    return tuple(ids)


class Sampler:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        decoding: Decoding,
        batch_size: int = DEFAULT_BATCH_SIZE,
        statistics: Statistics = NO_STATISTICS,
    ) -> None:
        refuse([*decoding.problems(), *statistics.problems(), *["`batch_size` must be at least 1."] * (batch_size < 1)])
        self.model, self.processor, self.decoding, self.batch_size = model, tokenizer, decoding, batch_size
        self.tokenizer, self.statistics = tokenizer_of(tokenizer), statistics
        self.end_tokens = end_tokens(underlying(model).generation_config, self.tokenizer)

    def encode(self, prompt: Any, template_kwargs: Mapping[str, Any] | None = None) -> tuple[int, ...]:
        return encode_prompt(self.processor, self.model.config, prompt, template_kwargs, self.decoding.max_new_tokens)

    def order(self, prompts: Sequence[tuple[int, ...]]) -> list[int]:
        """The order in which these prompts cost least."""
        if takes_tree_masks(self.model):  # neighbours then share their beginning
            return sorted(range(len(prompts)), key=prompts.__getitem__)
        return sorted(range(len(prompts)), key=lambda at: -len(prompts[at]))  # too little memory shows at once

    @torch.no_grad()
    def run(self, requests: Iterable[Request], writer: Writer | None = None) -> Iterator[list[Sample]]:
        """Samples, as they end. Keep a prompt's requests together, so that it is run once."""
        pooled = TreeDecoder if takes_tree_masks(self.model) else PooledDecoder
        decoder = pooled if has_plain_cache(self.model) else GenerateDecoder
        writer = writer or Writer(self.tokenizer, self.decoding, self.end_tokens, self.statistics)
        with in_mode(self.model, training=False):
            yield from decoder(self.model, writer, self.batch_size).run(iter(requests))
