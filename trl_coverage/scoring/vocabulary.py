"""What a model can read, judged by its tokenizer."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from itertools import islice, pairwise

from tokenizers import Tokenizer

MOST_UNREADABLE = 0.2  # of a text's characters
# Latin letters make up 95% of the words of English vocabularies, and about half of those of multilingual ones.
LATIN_ONLY = 0.92
# English vocabularies split 3 to 13% of the words of English and of code, and 30 to 45% of French, Spanish and German.
MOST_SPLIT = 0.25
FEWEST_WORDS, MOST_WORDS = 30, 5000

_WORD = re.compile(r"[^\W\d_]+")
# A lone Greek letter is mathematics.
_SYMBOL = re.compile(r"(?<![\u03ac-\u03ce])[\u03b1-\u03c9](?![\u03ac-\u03ce])", re.IGNORECASE)


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder()
        self._unknown = {number for number, token in added.items() if "unk" in token.content.lower()}

    @cached_property
    def words(self) -> list[str]:
        """The tokens that are all letters."""
        tokens = self._tokenizer.decode_batch([[number] for number in range(self._tokenizer.get_vocab_size())])
        return [word for token in tokens if (word := token.strip("# ")).isalpha()]

    @cached_property
    def latin_only(self) -> bool:
        return sum(_is_latin(word[0]) for word in self.words) >= LATIN_ONLY * len(self.words)

    def split(self, text: str, most_tokens: int) -> list[str]:
        """The fewest parts, of about equal length, that have at most so many tokens each."""
        offsets = self._tokenizer.encode(text, add_special_tokens=False).offsets
        count = math.ceil(len(offsets) / most_tokens)
        cuts = [offsets[len(offsets) * part // count][0] for part in range(1, count)]
        return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]

    def unreadable_share(self, text: str) -> float:
        """The share of letters and digits that are of a script the model does not know, or that become no token."""
        text = _SYMBOL.sub("x", unicodedata.normalize("NFKC", text))
        encoded = self._tokenizer.encode(text, add_special_tokens=False)
        spans = (span for number, span in zip(encoded.ids, encoded.offsets, strict=True) if number in self._unknown)
        lost = {at for span in spans for at in range(*span)}
        unread = [
            at in lost or (not _is_latin(character) and character.isalpha() and self.latin_only)
            for at, character in enumerate(text)
            if character.isalnum()
        ]
        return sum(unread) / max(len(unread), 1)

    def reads(self, text: str) -> bool:
        return self.unreadable_share(text) <= MOST_UNREADABLE

    def is_foreign(self, texts: Iterable[str]) -> bool:
        """Whether these are in another language than a one-language model's, though they may be in its script."""
        lower_case = (word for text in texts for word in _WORD.findall(text) if word.islower())  # so without names
        words = [f" {word}" for word in islice(lower_case, MOST_WORDS)]
        split = sum(len(self._tokenizer.encode(word, add_special_tokens=False)) > 1 for word in words)
        return len(words) >= FEWEST_WORDS and split > MOST_SPLIT * len(words) and self.latin_only


def _is_latin(character: str) -> bool:
    return character.isascii() or unicodedata.name(character, "").startswith("LATIN")
