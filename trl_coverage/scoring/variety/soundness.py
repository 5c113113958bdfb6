"""Which of a prompt's answers are usable, where nothing knows the right ones. See docs/explanation/variety.md."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trl_coverage.data.prompts import Prompt
from trl_coverage.scoring.nonsense import variety
from trl_coverage.scoring.normalise import normalise
from trl_coverage.scoring.remembered import Remembered

from .judge import Judge, Reply
from .meanings import Embed

# In nats. Any stretch of an answer may surprise the judge by a fixed amount, for a rare name, and so much a token.
STRETCH, FIXED_SURPRISAL, SURPRISAL_PER_TOKEN = 48, 12.0, 4.0
# Relevance is what the prompt adds to the likelihood of an answer's opening, plus their weighted cosine.
NO_PROMPT, OPENING, COSINE_WEIGHT = "Answer:", 24, 10.0
IRRELEVANT, RELEVANT_IN_COMPANY, RELEVANT = 2.5, 3.5, 8.0
LOOP_WORDS, LEAST_VARIETY = 40, 0.5
FRAGMENT_WORDS = 40
_ENDING = re.compile(r"[.!?\u3002\n]")


class Asked(NamedTuple):
    prompt: Prompt
    answers: Sequence[str]


class _Case(NamedTuple):
    question: str
    context: str
    answer: str

    def after(self, context: str) -> Reply:
        return Reply(context, self.answer if self.context[-1].isspace() else f" {self.answer}")


class Soundness:
    def __init__(self, judge: Judge, embed: Embed) -> None:
        self.judge, self.embed, self._known = judge, embed, Remembered[_Case, float]()

    def __call__(self, asked: Sequence[Asked]) -> list[NDArray]:
        """A flag for each answer. A few words alone say little, so a doubtful one shares the verdict on its fellows."""
        cases = [_Case(_last_words(prompt), _context(prompt), each) for prompt, answers in asked for each in answers]
        relevances = iter(self._known.of(cases, self._relevances))
        return [are_relevant(np.fromiter(relevances, float, len(answers))) for _, answers in asked]

    def _relevances(self, cases: list[_Case]) -> list[float]:
        """NaN for junk."""
        worded = [each for each in cases if not is_degenerate(each.answer, each.question)]
        read = zip(worded, self.judge.surprisals([each.after(each.context) for each in worded]), strict=True)
        fluent = {case: surprisal[:OPENING] for case, surprisal in read if is_fluent(surprisal)}
        if not fluent:
            return [np.nan] * len(cases)
        unprompted = self.judge.surprisals([each.after(NO_PROMPT) for each in fluent], OPENING)
        questions, answers = (
            self.embed([each.question for each in fluent]),
            self.embed([each.answer for each in fluent]),
        )
        cosines = (questions * answers).sum(axis=1)
        found = {
            case: float((without - prompted).sum() / np.sqrt(len(prompted)) + COSINE_WEIGHT * cosine)
            for (case, prompted), without, cosine in zip(fluent.items(), unprompted, cosines, strict=True)
        }
        return [found.get(case, np.nan) for case in cases]


def are_relevant(relevances: NDArray) -> NDArray:
    """Of one prompt's answers, with NaN for junk."""
    known = relevances[~np.isnan(relevances)]
    return relevances >= (IRRELEVANT if len(known) and known.mean() >= RELEVANT_IN_COMPANY else RELEVANT)


def is_fluent(surprisal: NDArray) -> bool:
    size = min(len(surprisal), STRETCH)
    return bool(np.convolve(surprisal, np.ones(size), "valid").max() <= FIXED_SURPRISAL + SURPRISAL_PER_TOKEN * size)


def is_degenerate(answer: str, asked: str) -> bool:
    """Whether it has no words, only repeats the prompt, or loops, as a whole or towards its end."""
    if not any(map(str.isalnum, answer)) or normalise(answer) == normalise(asked):
        return True
    return min(variety(answer), variety(" ".join(answer.split()[-LOOP_WORDS:]))) <= LEAST_VARIETY


def is_fragment(answer: str, was_cut_off: bool | None) -> bool:
    """Whether the length limit came before the end of its first sentence or line."""
    return bool(was_cut_off) and len(answer.split()) < FRAGMENT_WORDS and not _ENDING.search(answer)


def _last_words(prompt: Prompt) -> str:
    return prompt.content if isinstance(prompt.content, str) else str(prompt.content[-1].get("content") or "")


def _context(prompt: Prompt) -> str:
    """Plain text, the same in whatever format the prompt reached the model. A finished sentence asks for an answer."""
    if not isinstance(prompt.content, str):
        earlier = [f"{turn['role'].capitalize()}: {turn.get('content') or ''}\n" for turn in prompt.content[:-1]]
        return f"{''.join(earlier)}Question: {_last_words(prompt).strip()}\n{NO_PROMPT}"
    text = prompt.content.rstrip(" ")
    return (
        f"Question: {text.strip()}\n{NO_PROMPT}" if text.rstrip("\"')").endswith((".", "?", "!")) or not text else text
    )
