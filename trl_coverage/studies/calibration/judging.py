"""What each rule answers to each question at each temperature, and whether that is right."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from trl_coverage.core.model_version import version_of
from trl_coverage.core.reasoning import after_reasoning
from trl_coverage.errors import SetupError
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.types import Sample
from trl_coverage.scoring.base import RULES_VERSION
from trl_coverage.scoring.clusters import cluster_answers
from trl_coverage.scoring.entailment import Entailment
from trl_coverage.scoring.graders import GRADERS, grade
from trl_coverage.scoring.verified import VerifierScorer
from trl_coverage.scoring.verifiers import find_verifier
from trl_coverage.studies.memo import Memo, in_parts

from .config import CalibrationConfig
from .questions import Question
from .rules import RULES, Rule
from .semantic import semantic_entropy

GREEDY = 0.0


@dataclass(frozen=True)
class Answers:
    """One value per question."""

    texts: list[str]
    confidence: NDArray
    entropy: NDArray
    correct: NDArray


@dataclass(frozen=True)
class Judged:
    answers: dict[tuple[float, Rule], Answers]
    greedy_correct: NDArray
    cut_off: dict[float, float]  # the share of samples that reached `max_new_tokens`
    empty: dict[float, float]


class Judge:
    """A bad NLI model or grader is refused here, before anything is sampled."""

    def __init__(self, config: CalibrationConfig, device: torch.device) -> None:
        self.config, needs_nli = config, "entailment" in (config.clustering, config.grader)
        self.entails = Entailment(config.nli_model, device) if needs_nli else None
        self.nli_version = version_of(config.nli_model, None) if needs_nli else None
        if config.grader not in (*GRADERS, "math") and not {":", "."} & set(config.grader):
            raise SetupError(f"`grader` must be {', '.join(GRADERS)}, math or file.py:name; got {config.grader!r}.")
        self.verifier = None if config.grader in GRADERS else VerifierScorer(find_verifier(config.grader), 1.0)

    def check(self, questions: Sequence[Question]) -> None:
        """Call this before sampling."""
        if self.entails:
            golds = [after_reasoning(each.aliases[0]) for each in questions]
            self.entails.check_language([each.text for each in questions], golds)

    def __call__(
        self, questions: Sequence[Question], temperatures: Sequence[float], index: SampleIndex, memo: Memo
    ) -> Judged:
        count, cells = self.config.num_samples, [(each, t) for each in questions for t in temperatures]
        items = [(each.text, [s.text for s in index.read(each.prompt.id, t, 0, count)]) for each, t in cells]
        _refuse_unfinished_reasoning([text for _, texts in items for text in texts])
        if self.config.clustering == "entailment":
            cluster = in_parts(partial(cluster_answers, entails=self.entails), items, 32)
            clusters = memo.values("Clustering", ["clusters", RULES_VERSION, self.nli_version], items, cluster)
        else:
            clusters = cluster_answers(items, None)

        best, entropies = defaultdict(list), defaultdict(list)
        cut_off, empty = dict.fromkeys(temperatures, 0.0), dict.fromkeys(temperatures, 0.0)
        for (question, t), ids in zip(cells, clusters, strict=True):
            samples = index.read(question.prompt.id, t, 0, count)  # again, since all of them may not fit in memory
            cut_off[t] += sum(each.finish_reason == "length" for each in samples) / count / len(questions)
            empty[t] += sum(not after_reasoning(each.text).strip() for each in samples) / count / len(questions)
            for rule in RULES:
                ranked = rule.rank(samples, ids)
                best[t, rule].append(ranked[0])
                entropies[t, rule].append(round(semantic_entropy([each.confidence for each in ranked]), 12))
        greedy = [index.read(each.prompt.id, GREEDY, 0, 1)[0] for each in questions]
        chosen = [[each.sample for each in own] for own in best.values()]
        greedy_correct, *correct = self._grade(questions, [greedy, *chosen], memo)
        answers = {
            at: Answers([c.answer for c in own], np.array([c.confidence for c in own]), np.array(entropies[at]), right)
            for (at, own), right in zip(best.items(), correct, strict=True)
        }
        return Judged(answers, greedy_correct, cut_off, empty)

    def notes(self) -> list[str]:
        return self.verifier.notes() if self.verifier and self.verifier.raised else []

    def _grade(self, questions: Sequence[Question], answers: list[list[Sample]], memo: Memo) -> list[NDArray]:
        """For each list with one answer per question, the verdicts."""
        distinct = {(at, each.text.strip()): each for own in answers for at, each in enumerate(own)}
        items = [(questions[at].text, text, questions[at].aliases) for at, text in distinct]
        if verifier := self.verifier:
            verdicts = [_verify(verifier, questions[at], replace(s, text=text)) for (at, text), s in distinct.items()]
        elif self.config.grader == "entailment":
            compute = in_parts(partial(grade, grader="entailment", entails=self.entails), items, 256)
            verdicts = memo.values("Grading", ["grades", RULES_VERSION, self.nli_version], items, compute)
        else:
            verdicts = grade(items, self.config.grader)
        known = dict(zip(distinct, verdicts, strict=True))
        return [np.array([known[at, each.text.strip()] for at, each in enumerate(own)]) for own in answers]


def _verify(verifier: VerifierScorer, question: Question, sample: Sample) -> bool:
    """A user's own grader gets the whole completion and its tokens, as TRL would give them."""
    if (scores := verifier.score(question.source, [sample])) is None:
        raise SetupError(f"{question.source.where}: the grader gave no verdict on {sample.text!r:.60}.")
    return bool(scores.figures["precision"])


def _refuse_unfinished_reasoning(texts: Sequence[str]) -> None:
    unfinished = sum(bool(text.strip()) and not after_reasoning(text).strip() for text in texts)
    if unfinished > 0.9 * len(texts):
        raise SetupError(
            f"{unfinished} of {len(texts)} samples end before the answer that should follow their reasoning block. "
            "Raise `max_new_tokens`, and set no `stop` that reasoning may hold."
        )
