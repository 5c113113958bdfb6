"""The plain way to sample, for any model: `generate` keeps the cache, and our draws are forced on it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel

from trl_coverage.compat.model_internals import generating_by

from .rows import Row, TokenPicker


class GenerateDecoder:
    def __init__(self, model: PreTrainedModel, picker: TokenPicker, batch_size: int) -> None:
        self.model, self.picker, self.batch_size = model, picker, batch_size

    def run(self, waiting: Iterator[Row]) -> Iterator[list[Row]]:
        while batch := list(islice(waiting, self.batch_size)):
            by_length = defaultdict(list)  # recurrent layers would take padding into their state
            for row in batch:
                by_length[len(row.start.prompt_ids)].append(row)
            for rows in by_length.values():
                self._generate(rows)
                yield rows

    def _generate(self, rows: list[Row]) -> None:
        def force(_: Tensor, scores: Tensor) -> Tensor:
            active = [at for at, row in enumerate(rows) if not row.finish_reason]
            forced = torch.full_like(scores, -math.inf)
            forced[:, 0] = 0
            if active:
                self.picker.advance([rows[at] for at in active], scores, active)
                forced[active, [rows[at].tokens[-1] for at in active]] = 1
            return forced

        def finished(tokens: Tensor, *_: object, **__: object) -> Tensor:
            return torch.full((len(tokens),), all(row.finish_reason for row in rows), device=tokens.device)

        model = self.model
        tokens = torch.tensor([row.start.prompt_ids for row in rows], device=model.device)
        longest = max(row.params.max_new_tokens for row in rows)
        config = GenerationConfig(max_new_tokens=longest, do_sample=False, pad_token_id=0)
        with generating_by(model, config):
            model.generate(
                input_ids=tokens,
                attention_mask=torch.ones_like(tokens),
                generation_config=config,
                logits_processor=[force],
                stopping_criteria=[finished],
                synced_gpus=False,
            )
