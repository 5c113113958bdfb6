"""The text that tokens spell, and where a stop string ends it."""

from collections.abc import Sequence

from transformers import PreTrainedTokenizerBase

from trl_coverage.core.reasoning import MARKERS


def first_stop(text: str, stop: Sequence[str]) -> int | None:
    """Where the first stop string begins."""
    return min((at for each in stop if (at := text.find(each)) >= 0), default=None)


def hidden_tokens(tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    return {
        token: added.content
        for token, added in tokenizer.added_tokens_decoder.items()
        if added.special and not any(added.content in marker for marker in (*MARKERS, *MARKERS.values()))
    }


class Spelling:
    """Special tokens are no part of the text, but for those that mark reasoning. A stop string may hold any."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, stop: tuple[str, ...] = ()) -> None:
        self.tokenizer = tokenizer
        self._hidden = hidden_tokens(tokenizer)
        self._mixed = tuple(text for text in stop if any(special in text for special in self._hidden.values()))
        self._stop = stop
        # A token is at least one byte. The margin covers a character that the window cuts in two.
        self._window = max((len(text.encode()) for text in stop), default=0) + 4
        words = ([token] for token in range(len(tokenizer)) if self._decode([token]).strip().isalnum())
        self._word: list[int] = next(words, [])
        self._word_length = len(self._decode(self._word))

    def text(self, tokens: list[int]) -> str:
        return self._decode(self._shown(tokens))

    def has_stopped(self, tokens: list[int]) -> bool:
        # The short window is only a cheap first look: how it decodes can depend on what came before.
        return bool(self._stop) and all(
            self._before_stop(part) is not None for part in (tokens[-self._window :], tokens)
        )

    def until_stop(self, tokens: list[int]) -> str:
        text, before = self.text(tokens), self._before_stop(tokens) if self._stop else None
        if before is None:
            return text
        dropped_space = len(self._continuing(self._shown(tokens))) - len(text)
        return before[dropped_space:]

    def _before_stop(self, tokens: list[int]) -> str | None:
        cuts, text = [], self._continuing(self._shown(tokens))
        if (at := first_stop(text, self._stop)) is not None:
            cuts.append(text[:at])
        if self._mixed and (at := first_stop(text := self._continuing(tokens), self._mixed)) is not None:
            text = text[:at]
            for special in self._hidden.keys() & set(tokens):
                text = text.replace(self._hidden[special], "")
            cuts.append(text)
        return min(cuts, key=len, default=None)

    def _shown(self, tokens: list[int]) -> list[int]:
        return [token for token in tokens if token not in self._hidden]

    def _continuing(self, tokens: list[int]) -> str:
        """As after a word: SentencePiece drops the space that a text begins with."""
        return self._decode(self._word + tokens)[self._word_length :]

    def _decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
