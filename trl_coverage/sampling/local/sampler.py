"""Sampling from a model in this process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from transformers import PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from trl_coverage.compat.model_internals import prompt_token_ids
from trl_coverage.core.keys import count_problems
from trl_coverage.core.models import tokenizer_of, underlying
from trl_coverage.core.modes import in_mode
from trl_coverage.core.reasoning import after_reasoning, left_open
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError, refuse
from trl_coverage.sampling.spelling import Spelling
from trl_coverage.sampling.statistics import NO_STATISTICS, Statistics
from trl_coverage.sampling.turns import TurnEnd, end_tokens, turn_end
from trl_coverage.sampling.types import Request, Sample

from .generate_decoder import GenerateDecoder
from .pooled_decoder import PooledDecoder, has_plain_cache
from .rows import Row, Start, TokenPicker
from .tree_decoder import TreeDecoder, takes_tree_masks

DEFAULT_BATCH_SIZE = 128


@dataclass(frozen=True)
class Share:
    """One rank's part of the samples: `run` of them at a time, dealt out in turn."""

    rank: int = 0
    ranks: int = 1
    run: int = 1


@dataclass
class LocalSampler:
    model: PreTrainedModel
    processor: PreTrainedTokenizerBase
    batch_size: int = DEFAULT_BATCH_SIZE
    statistics: Statistics = NO_STATISTICS
    share: Share = Share()
    end_tokens: Sequence[int] | None = None  # by default the model's
    literal: bool = False  # whether to leave a sample unmarked that ends inside its prompt's reasoning block

    def __post_init__(self) -> None:
        refuse([*self.statistics.problems(), *count_problems("batch_size", self.batch_size)])
        self.tokenizer = tokenizer_of(self.processor)

    @torch.no_grad()
    def draw(self, requests: Sequence[Request], picker: TokenPicker | None = None) -> Iterator[list[Sample]]:
        starts, share, picker = self._starts(requests), self.share, picker or TokenPicker(self.statistics)
        if as_trees := takes_tree_masks(self.model):  # neighbours then share their beginning
            starts.sort(key=lambda start: start.prompt_ids)
        else:  # too little memory shows at once
            starts.sort(key=lambda start: -len(start.prompt_ids))
        places = enumerate((start, n) for start in starts for n in start.request.sample_indices)
        rows = (Row(*place) for at, place in places if at // share.run % share.ranks == share.rank)
        pooled = TreeDecoder if as_trees else PooledDecoder
        decoder = pooled if has_plain_cache(self.model) else GenerateDecoder
        batches = decoder(self.model, picker, self.batch_size).run(rows)
        while True:
            with in_mode(self.model, training=False):  # never across a yield, after which the caller may not return
                batch = next(batches, None)
            if batch is None:
                return
            yield [self._marked(picker.sample_of(row), row.start) for row in batch]

    def _starts(self, requests: Sequence[Request]) -> list[Start]:
        @cache
        def ending(chat: bool, stop: tuple[str, ...]) -> tuple[frozenset[int], Spelling]:
            tokens = self.end_tokens or end_tokens(underlying(self.model).generation_config, self.processor, chat)
            turn = turn_end(self.processor) if chat else TurnEnd()
            return frozenset(tokens), Spelling(self.tokenizer, (*stop, *turn.stop))

        longest = max((request.params.max_new_tokens for request in requests), default=1)
        prompts = {request.prompt_index: request.prompt for request in requests}
        ids = {at: encode_prompt(self.processor, self.model.config, each, longest) for at, each in prompts.items()}
        is_chat = {at: not isinstance(each.content, str) for at, each in prompts.items()}
        opened = {at: "" if self.literal else left_open(self.tokenizer.decode(own[-16:])) for at, own in ids.items()}
        places = ((each, each.prompt_index) for each in requests)
        return [Start(each, ids[at], opened[at], *ending(is_chat[at], each.params.stop)) for each, at in places]

    def _marked(self, sample: Sample, start: Start) -> Sample:
        """A sample that never leaves the reasoning block which its prompt opened must not pass for an answer."""
        whole = start.open_block + sample.text
        return replace(sample, text=whole) if start.open_block and not after_reasoning(whole) else sample


def encode_prompt(
    processor: PreTrainedTokenizerBase, config: PretrainedConfig, prompt: Prompt, max_new_tokens: int
) -> tuple[int, ...]:
    """The prompt's tokens, as in training."""
    if not isinstance(prompt.content, str) and not processor.chat_template:
        raise SetupError("The prompts are conversations, but the tokenizer has no chat template.")
    ids = prompt_token_ids(processor, prompt.content, prompt.template_kwargs)
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    if not ids:
        raise SetupError("A prompt has no tokens. To sample unprompted, give the model's start token as the prompt.")
    if limit and 0 < limit < len(ids) + max_new_tokens:
        raise SetupError(
            f"{prompt.where}: A prompt of {len(ids)} tokens and `max_new_tokens: {max_new_tokens}` exceed the "
            f"model's {limit} positions. It begins {str(prompt)[:60]!r}."
        )
    return tuple(ids)
