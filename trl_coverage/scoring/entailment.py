"""Whether one answer to a question entails another, by a natural language inference (NLI) model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from .._trl import unsharded_loading
from ..errors import SetupError

DEFAULT_NLI_MODEL = "cross-encoder/nli-deberta-v3-base"
BATCH_SIZE = 32
MOST_TOKENS = 512

Claim = tuple[str, str, str]  # a question, an answer that is granted, and an answer that may follow from it


class Entailment:
    """The labels are checked at once; the weights load when the first claim is judged."""

    def __init__(self, name: str, device: Any = "cpu", revision: str | None = None) -> None:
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
        self.label = entailing[0]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with unsharded_loading():
            model = AutoModelForSequenceClassification.from_pretrained(
                self.name, revision=self.revision, dtype=torch.float32
            )
        return AutoTokenizer.from_pretrained(self.name, revision=self.revision), model.to(self.device).eval()

    @torch.no_grad()
    def __call__(self, claims: Sequence[Claim]) -> list[bool]:
        """For each claim, whether entailment is the likeliest label."""
        distinct = sorted(set(claims), key=lambda claim: (len(claim[0] + "".join(claim)), claim))  # little padding
        verdicts: dict[Claim, bool] = {}
        for start in range(0, len(distinct), BATCH_SIZE):
            (tokenizer, model), some = self._loaded, distinct[start : start + BATCH_SIZE]
            inputs = tokenizer(
                [f"{question} {granted}" for question, granted, _ in some],
                [f"{question} {following}" for question, _, following in some],
                padding=True,
                truncation=True,
                max_length=min(tokenizer.model_max_length, MOST_TOKENS),
                return_tensors="pt",
            )
            labels = model(**inputs.to(self.device)).logits.argmax(dim=1)
            verdicts.update(zip(some, (labels == self.label).tolist(), strict=True))
        return [verdicts[claim] for claim in claims]
