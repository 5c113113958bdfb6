"""Whether one answer to a question entails another, by a natural language inference (NLI) model."""

from collections.abc import Sequence
from enum import Enum
from functools import cache, cached_property
from typing import NamedTuple

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel

from trl_coverage.compat.products import quick_products
from trl_coverage.errors import SetupError

from .loading import loading
from .remembered import Remembered
from .vocabulary import Vocabulary

DEFAULT_NLI_MODEL = "cross-encoder/nli-deberta-v3-base"
BATCH_SIZE = 32
MOST_TOKENS = 512  # where the model does not say
# Two sentences can say one thing in opposite words, as "too big for it" and "it is too small" do.
SURE_CONTRADICTION, SENTENCE_WORDS = 0.95, 6
_WITHOUT_NLI = "use `clustering: exact_match` and another `grader` than `entailment`"


class Claim(NamedTuple):
    question: str
    granted: str  # an answer
    following: str  # an answer that may follow from it


class Pair(NamedTuple):
    granted: str
    following: str


class Relation(Enum):
    """Each value is how the label's name begins."""

    ENTAILS, CONTRADICTS, NEITHER = "entail", "contradict", ""


class Entailment:
    """Its labels and tokenizer are read at once; the weights load when the first claim is judged."""

    def __init__(self, name: str, device: torch.device | str = "cpu", revision: str | None = None) -> None:
        self.name, self.device, self.revision = name, device, revision
        with loading("NLI", name):
            labels = AutoConfig.from_pretrained(name, revision=revision).id2label
        self._relations = [
            next(each for each in Relation if labels[number].casefold().startswith(each.value))
            for number in range(len(labels))
        ]
        if self._relations.count(Relation.ENTAILS) != 1:
            raise SetupError(
                f"{name} is no NLI model: the `id2label` of its config must name one entailment label, and has "
                f"{list(labels.values())[:5]}."
            )
        with loading("NLI", name):
            self._tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
        self._vocabulary = Vocabulary(self._tokenizer.backend_tokenizer)
        self._known = Remembered[Pair, Relation]()

    def load(self) -> PreTrainedModel:
        return self._model

    @cached_property
    def _model(self) -> PreTrainedModel:
        with loading("NLI", self.name):
            model = AutoModelForSequenceClassification.from_pretrained(
                self.name, revision=self.revision, dtype=torch.float32
            )
        return model.to(self.device).eval()

    def reads_language(self, questions: Sequence[str], answers: Sequence[str] = ()) -> bool:
        """Answers may be rare terms, so only their script tells."""
        unread = sum(not self._vocabulary.reads(text) for text in (*questions, *answers))
        return unread <= len(questions) / 10 and not self._vocabulary.is_foreign(questions)

    def check_language(self, questions: Sequence[str], answers: Sequence[str] = ()) -> None:
        if not self.reads_language(questions, answers):
            unread = next((text for text in (*questions, *answers) if not self._vocabulary.reads(text)), questions[0])
            raise SetupError(
                f"{self.name} cannot read the language of {unread!r:.60}. Set `nli_model` to a multilingual one, or "
                f"{_WITHOUT_NLI}."
            )

    def __call__(self, claims: Sequence[Claim]) -> list[bool]:
        """For each claim, whether entailment is the likeliest label. Nothing follows from an unreadable answer."""
        reads = cache(self._vocabulary.reads)
        pairs = {
            claim: Pair(f"{claim.question} {claim.granted}", f"{claim.question} {claim.following}")
            for claim in claims
            if reads(claim.granted) and reads(claim.following)
        }
        for claim, pair in pairs.items():
            if (length := self._length(pair)) > self._most_tokens:
                raise SetupError(
                    f"Two answers to {claim.question!r:.60} are too long for {self.name}: with the question they have "
                    f"{length} tokens, and it reads {self._most_tokens}. Shorten them with `stop` or "
                    f"`max_new_tokens`, set an `nli_model` that reads more, or {_WITHOUT_NLI}."
                )
        found = self._classify(set(pairs.values()))
        return [claim in pairs and found[pairs[claim]] is Relation.ENTAILS for claim in claims]

    def relations(self, pairs: Sequence[Pair]) -> list[Relation]:
        """Neither, where a text is empty or unreadable, or the two are too long."""
        readable = {pair for pair in set(pairs) if all(text and self._vocabulary.reads(text) for text in pair)}
        found = self._classify({pair for pair in readable if self._length(pair) <= self._most_tokens})
        return [found.get(pair, Relation.NEITHER) for pair in pairs]

    def _classify(self, pairs: set[Pair]) -> dict[Pair, Relation]:
        ordered = sorted(pairs, key=lambda pair: (len("".join(pair)), pair))  # little padding
        return dict(zip(ordered, self._known.of(ordered, self._infer), strict=True))

    @torch.no_grad()
    def _infer(self, ordered: list[Pair]) -> list[Relation]:
        found = []
        for start in range(0, len(ordered), BATCH_SIZE):
            granted, following = zip(*ordered[start : start + BATCH_SIZE], strict=True)
            inputs = self._tokenizer([*granted], [*following], padding=True, return_tensors="pt")
            with quick_products(self.device):
                chances, likeliest = self._model(**inputs.to(self.device)).logits.softmax(dim=1).max(dim=1)
            for text, chance, label in zip(following, chances.tolist(), likeliest.tolist(), strict=True):
                is_unsure = chance < SURE_CONTRADICTION and len(text.split()) >= SENTENCE_WORDS
                is_doubtful = self._relations[label] is Relation.CONTRADICTS and is_unsure
                found.append(Relation.NEITHER if is_doubtful else self._relations[label])
        return found

    def _length(self, pair: Pair) -> int:
        return len(self._tokenizer(*pair, verbose=False)["input_ids"])

    @cached_property
    def _most_tokens(self) -> int:
        positions = getattr(self._model.config, "max_position_embeddings", MOST_TOKENS)
        return min(self._tokenizer.model_max_length, positions)
