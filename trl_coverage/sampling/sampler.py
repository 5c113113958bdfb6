"""The project's one sampler."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from transformers import GenerationConfig

from .. import _trl
from ..data.prompts import prompt_key
from ..errors import SetupError, refuse
from ..models import tokenizer_of, underlying
from ..modes import in_mode
from .generate_decoder import GenerateDecoder
from .pooled_decoder import PooledDecoder, has_plain_cache
from .rows import Writer
from .settings import Decoding, Request, Sample, count_problems, grid_problems, stop_strings, total_problems
from .statistics import NO_STATISTICS, Statistics
from .tree_decoder import TreeDecoder, takes_tree_masks
from .turns import turn_end

DEFAULT_BATCH_SIZE = 128
Count = TypeVar("Count", int, int | None)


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

    A prompt is text or a list of messages. Of the model's generation config only the end tokens are used, and a
    reply to messages also ends with the template's turn.
    The result is ordered by prompt, then as `temperatures`, then by sample. See docs/sweeps.md.
    """
    if isinstance(prompts, str) or any(isinstance(prompt, Mapping) for prompt in prompts):
        raise SetupError("`prompts` must be a list, with each prompt a text or a list of messages.")
    max_new_tokens, num_samples, batch_size = map(_whole, (max_new_tokens, num_samples, batch_size))
    if isinstance(temperatures, torch.Tensor):
        temperatures = temperatures.tolist()
    decoding = Decoding(max_new_tokens, stop_strings(stop), seed, _whole(top_k), top_p)
    statistics = Statistics(reshape, _whole(reshape_top_k))
    refuse([*grid_problems(temperatures, num_samples), *decoding.problems()])
    refuse(total_problems(len(prompts) * len(temperatures) * num_samples))
    kinds = [not isinstance(prompt, str) for prompt in prompts]
    samplers = {chat: Sampler(model, tokenizer, decoding, batch_size, statistics, chat=chat) for chat in set(kinds)}
    copies: Counter[str] = Counter()
    requests = []
    for index, prompt in enumerate(prompts):
        key, ids = prompt_key(prompt), samplers[kinds[index]].encode(prompt)
        own_key = f"{key} {copies[key]}" if copies[key] else key  # a repeated prompt gets new samples
        copies[key] += 1
        requests += [Request(index, ids, own_key, float(t), n) for t in temperatures for n in range(num_samples)]
    drawn: dict[tuple[int, float, int], Sample] = {}
    for chat, sampler in samplers.items():
        own = [request for request in requests if kinds[request.prompt_index] == chat]
        batches = sampler.run(own[at] for at in sampler.order([request.prompt_ids for request in own]))
        drawn |= {(s.prompt_index, s.temperature, s.sample_index): s for batch in batches for s in batch}
    return [drawn[request.prompt_index, request.temperature, request.sample_index] for request in requests]


def _whole(count: Count) -> Count | int:
    """64.0 is 64."""
    return int(count) if isinstance(count, float) and count % 1 == 0 else count


def share_of(requests: Iterable[Request], rank: int, ranks: int, batch_size: int) -> Iterator[Request]:
    """One rank's requests: whole batches, dealt out in turn."""
    return (request for at, request in enumerate(requests) if at // batch_size % ranks == rank)


def end_tokens(generation_config: GenerationConfig, tokenizer: Any, chat: bool = False) -> list[int]:
    """The generation config's, and the tokenizer's: training ends completions with it, and adapters save no config.

    A reply to a conversation also ends where the chat template ends a turn.
    """
    listed = generation_config.eos_token_id
    ids = [*(listed if isinstance(listed, list | tuple) else [listed]), tokenizer_of(tokenizer).eos_token_id]
    return sorted({token for token in ids if token is not None}.union(turn_end(tokenizer).tokens if chat else ()))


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
        *,
        chat: bool = False,
    ) -> None:
        """With `chat` the prompts are conversations, whose replies end with the template's turn."""
        refuse([*decoding.problems(), *statistics.problems(), *count_problems("batch_size", batch_size)])
        if chat:
            decoding = replace(decoding, stop=(*decoding.stop, *turn_end(tokenizer).stop))
        self.model, self.processor, self.decoding, self.batch_size = model, tokenizer, decoding, batch_size
        self.tokenizer, self.statistics = tokenizer_of(tokenizer), statistics
        self.end_tokens = end_tokens(underlying(model).generation_config, tokenizer, chat)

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
        batches = decoder(self.model, writer, self.batch_size).run(iter(requests))
        while True:
            with in_mode(self.model, training=False):  # never across a yield, after which the caller may not return
                batch = next(batches, None)
            if batch is None:
                return
            yield batch
