"""Sampling from a model in this process."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import torch
from transformers import PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from trl_coverage.compat.model_internals import prompt_token_ids
from trl_coverage.compat.products import quick_products
from trl_coverage.core.keys import count_problems
from trl_coverage.core.models import tokenizer_of, underlying
from trl_coverage.core.modes import in_mode, without_cudnn_attention
from trl_coverage.core.reasoning import after_reasoning, left_open
from trl_coverage.core.terminal import warn_once
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError, refuse
from trl_coverage.sampling.spelling import Spelling
from trl_coverage.sampling.statistics import NO_STATISTICS, Statistics
from trl_coverage.sampling.turns import TurnEnd, end_tokens, turn_end
from trl_coverage.sampling.types import Request, Sample

from .batch_decoder import BatchDecoder
from .generate_decoder import GenerateDecoder
from .lane_reader import LaneReader, takes_tree_masks
from .lanes import stored_dtype
from .pool_reader import PoolReader, has_plain_cache
from .room import Room, copied_share, room_for, tokens_that_fit
from .rows import Row, Start, TokenPicker

ReaderKind = type[LaneReader] | type[PoolReader] | None  # with none, `generate` keeps the cache
BATCH_HELP = "The most samples to draw at once on each rank. By default 128 on the CPU, and 512 elsewhere."


def default_batch_size(device: torch.device) -> int:
    """A GPU takes little longer over a step of 512 rows than over one of 128."""
    return 128 if device.type == "cpu" else 512


def batch_problems(batch_size: int | None) -> Iterator[str]:
    yield from () if batch_size is None else count_problems("batch_size", batch_size)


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
    batch_size: int | None = None
    statistics: Statistics = NO_STATISTICS
    share: Share = Share()
    end_tokens: Sequence[int] | None = None  # by default the model's
    literal: bool = False  # whether to leave a sample unmarked that ends inside its prompt's reasoning block
    in_step: bool = False  # whether all ranks must make the same calls, so that none may shrink its batch

    def __post_init__(self) -> None:
        refuse([*self.statistics.problems(), *batch_problems(self.batch_size)])
        self.tokenizer = tokenizer_of(self.processor)

    @torch.no_grad()
    def draw(self, requests: Sequence[Request], picker: TokenPicker | None = None) -> Iterator[list[Sample]]:
        """Where memory runs out, the samples under way start again in a smaller batch, and draw the same."""
        starts, share, picker = self._starts(requests), self.share, picker or TokenPicker(self.statistics)
        if not any(start.request.sample_indices for start in starts):
            return
        reader = self._reader_for(starts)
        if reader is LaneReader:  # neighbours then share their beginning
            starts.sort(key=lambda start: start.prompt_ids)
        else:  # and here their length, with the longest first so that too little memory shows at once
            starts.sort(key=lambda start: (-len(start.prompt_ids), start.prompt_ids))
        places = enumerate((start, n) for start in starts for n in start.request.sample_indices)
        waiting = (place for at, place in places if at // share.run % share.ranks == share.rank)
        under_way: dict[int, Row] = {}

        def rows(again: Iterator[Row]) -> Iterator[Row]:
            for place in chain(((row.start, row.sample_index) for row in again), waiting):
                row = Row(*place)
                under_way[id(row)] = row
                yield row

        batch_size, again = self.batch_size or default_batch_size(self.model.device), list[Row]()
        while True:
            room, unread = self._room(starts, batch_size, reader), iter(again)
            try:
                for batch in self._decode(reader, room, rows(unread), picker):
                    yield [self._marked(picker.sample_of(under_way.pop(id(row))), row.start) for row in batch]
                return
            except torch.OutOfMemoryError:
                if self.in_step or room.rows == 1:
                    raise
            batch_size, again = room.rows // 2, [*under_way.values(), *unread]
            under_way.clear()
            warn_once(f"The sampler ran out of memory, and goes on with {batch_size} samples at a time.")

    def _reader_for(self, starts: Sequence[Start]) -> ReaderKind:
        longest = max(len(each.prompt_ids) + each.request.params.max_new_tokens for each in starts)
        if not has_plain_cache(self.model):
            return None
        return LaneReader if takes_tree_masks(self.model, longest) else PoolReader

    def _room(self, starts: Sequence[Start], batch_size: int, reader: ReaderKind) -> Room:
        config, dtype, device = self.model.config, self.model.dtype, self.model.device
        fitting = math.inf if self.in_step else tokens_that_fit(config, stored_dtype(dtype, device), device)
        return room_for(
            starts, batch_size, fitting, reader is not None, 0 if reader is LaneReader else copied_share(config)
        )

    def _decode(self, reader: ReaderKind, room: Room, rows: Iterator[Row], picker: TokenPicker) -> Iterator[list[Row]]:
        model = self.model
        decoder = (
            BatchDecoder(reader(model, room), picker, room) if reader else GenerateDecoder(model, picker, room.rows)
        )
        batches = decoder.run(rows)
        while True:
            # Never across a yield, after which the caller may not return.
            with in_mode(model, training=False), without_cudnn_attention(), quick_products(model.device):
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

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
