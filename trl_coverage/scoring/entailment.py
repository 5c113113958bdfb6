"""Whether one answer to a question entails another, by a natural language inference (NLI) model."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel

from trl_coverage.compat.model_internals import unsharded_loading
from trl_coverage.errors import SetupError

from .vocabulary import Vocabulary

DEFAULT_NLI_MODEL = "cross-encoder/nli-deberta-v3-base"
BATCH_SIZE = 32
MOST_TOKENS = 512  # where the model does not say
_WITHOUT_NLI = "use `clustering: exact_match` and another `grader` than `entailment`"


class Claim(NamedTuple):
    question: str
    granted: str  # an answer
    following: str  # an answer that may follow from it


class Entailment:
    """Its labels and tokenizer are read at once; the weights load when the first claim is judged."""

    def __init__(self, name: str, device: torch.device | str = "cpu", revision: str | None = None) -> None:
        self.name, self.device, self.revision = name, device, revision
        try:
            labels = AutoConfig.from_pretrained(name, revision=revision).id2label
        except (OSError, ValueError) as error:
            raise SetupError(f"The NLI model {name} cannot be loaded: {error}") from None
        entailing = [number for number, label in labels.items() if label.casefold().startswith("entail")]
        if len(entailing) != 1:
            raise SetupError(
                f"{name} is no NLI model: the `id2label` of its config must name one entailment label, and has "
                f"{list(labels.values())[:5]}."
            )
        self.label, self._tokenizer = entailing[0], AutoTokenizer.from_pretrained(name, revision=revision)
        self._vocabulary = Vocabulary(self._tokenizer.backend_tokenizer)

    @cached_property
    def _model(self) -> PreTrainedModel:
        with unsharded_loading():
            model = AutoModelForSequenceClassification.from_pretrained(
                self.name, revision=self.revision, dtype=torch.float32
            )
        return model.to(self.device).eval()

    def check_language(self, questions: Sequence[str], answers: Sequence[str] = ()) -> None:
        """Refuses a language that the model cannot read. Answers may be rare terms, so only their script tells."""
        unread = [text for text in (*questions, *answers) if not self._vocabulary.reads(text)]
        if len(unread) > len(questions) / 10 or self._vocabulary.is_foreign(questions):
            raise SetupError(
                f"{self.name} cannot read the language of {(unread or questions)[0]!r:.60}. Set `nli_model` "
                f"to a multilingual one, or {_WITHOUT_NLI}."
            )

    @torch.no_grad()
    def __call__(self, claims: Sequence[Claim]) -> list[bool]:
        """For each claim, whether entailment is the likeliest label. Nothing follows from an unreadable answer."""
        reads = cache(self._vocabulary.reads)
        readable = [claim for claim in set(claims) if reads(claim.granted) and reads(claim.following)]
        distinct = sorted(readable, key=lambda claim: (len(claim.question + "".join(claim)), claim))  # little padding
        verdicts: dict[Claim, bool] = {}
        for start in range(0, len(distinct), BATCH_SIZE):
            some = distinct[start : start + BATCH_SIZE]
            inputs = self._tokenizer(
                [f"{question} {granted}" for question, granted, _ in some],
                [f"{question} {following}" for question, _, following in some],
                padding=True,
                return_tensors="pt",
            )
            positions = getattr(self._model.config, "max_position_embeddings", MOST_TOKENS)
            if (length := inputs["input_ids"].shape[1]) > (most := min(self._tokenizer.model_max_length, positions)):
                raise SetupError(
                    f"Two answers to {some[-1].question!r:.60} are too long for {self.name}: with the question they "
                    f"have {length} tokens, and it reads {most}. Shorten them with `stop` or `max_new_tokens`, set an "
                    f"`nli_model` that reads more, or {_WITHOUT_NLI}."
                )
            labels = self._model(**inputs.to(self.device)).logits.argmax(dim=1)
            verdicts.update(zip(some, (labels == self.label).tolist(), strict=True))
        return [verdicts.get(claim, False) for claim in claims]
