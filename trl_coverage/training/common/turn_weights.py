"""Leaving the turns of weight 0 out of the loss."""

from dataclasses import dataclass

from trl_coverage.core.models import tokenizer_of
from trl_coverage.data.hub import PLACE
from trl_coverage.data.turns import is_untrained
from trl_coverage.data.types import Row, Turn
from trl_coverage.errors import SetupError
from trl_coverage.objectives.tokens import IGNORED

from .template_check import REJECTIONS, Template, conversations_in


@dataclass(frozen=True)
class TurnWeights:
    template: Template
    assistant_only: bool
    completion_only: bool

    def untrained(self, row: Row) -> list[int]:
        """The turns of weight 0 that would otherwise be trained."""
        first = len(row["prompt"]) if self.completion_only and "prompt" in row else 0
        return [
            at
            for turns in conversations_in(row)
            for at, turn in enumerate(turns)
            if at >= first and is_untrained(turn) and (turn["role"] == "assistant" or not self.assistant_only)
        ]

    def __call__(self, row: Row) -> Row:
        """The labels of a tokenized row, without those turns, each from its header to its end."""
        labels = list(row["labels"])
        for at in self.untrained(row):
            (turns,) = conversations_in(row)
            start, end = self._end_of(turns[:at], row), self._end_of(turns[: at + 1], row)
            if start is None or end is None or start >= end:
                raise SetupError(
                    f"{row.get(PLACE, 'A row')}: `weight` 0 cannot be applied, since the chat template does not show "
                    f"where turn {at + 1} begins and ends. Move it into the `prompt` of a prompt and completion."
                )
            labels[start:end] = [IGNORED] * (end - start)
        return {"labels": labels}

    def _end_of(self, turns: list[Turn], row: Row) -> int | None:
        """How many of the row's tokens its first turns take."""
        if not turns:
            return 0
        tokenizer, whole = tokenizer_of(self.template.processor), list(row["input_ids"])
        try:
            ids = tokenizer(self.template.render(turns, row), add_special_tokens=False)["input_ids"]
        except REJECTIONS:
            return None
        if whole[: len(ids)] == ids:
            return len(ids)
        # Some templates render a turn differently once another follows it, but still close it with the same token.
        closing = self.template.closing_token
        own, all_ends = ([at for at, token in enumerate(each) if token == closing] for each in (ids, whole))
        if not own or len(own) > len(all_ends):
            return None
        end, after = all_ends[len(own) - 1] + 1, ids[own[-1] + 1 :]
        spacing = after[:-1] if after[-1:] == [tokenizer.eos_token_id] else after
        if tokenizer.decode(spacing).strip() or whole[end : end + len(spacing)] != spacing:
            return None
        return end + len(spacing)
