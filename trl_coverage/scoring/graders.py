"""Whether a short answer is one of a question's aliases, as a person would judge it."""

import re
from collections.abc import Sequence

from trl_coverage.core.reasoning import after_reasoning

from .clusters import Entails, entail_each_other
from .entailment import Claim
from .normalise import is_one_of, normalise
from .options import content_words, letters_named, offers_several

GRADERS = ("exact_match", "overlap", "entailment")

Graded = tuple[str, str, Sequence[str]]  # a question, an answer, and the aliases of the right one


def overlaps(question: str, answer: str, alias: str) -> bool:
    """Whether the answer has all the alias's words, or adds to the question only words of the alias."""
    if _is_letter(alias):
        return letters_named(answer) == {normalise(alias)}
    asked, given, gold = map(content_words, (question, answer, alias))
    if gold <= asked:  # as in "Jupiter or Mars?", where a wrong answer can name the right one too
        return bool(given) and given <= gold
    return gold <= given or (bool(given - asked) and given - asked <= gold)


def _is_letter(alias: str) -> bool:
    return bool(re.fullmatch("[a-j]", normalise(alias)))


def grade(items: Sequence[Graded], grader: str, entails: Entails | None = None) -> list[bool]:
    """Each grader accepts all that the one before it in `GRADERS` does. None accepts a list of guesses."""
    verdicts, doubtful = [], []
    for at, (question, completion, written) in enumerate(items):
        answer = after_reasoning(completion).strip()
        aliases = [alias for each in written if (alias := after_reasoning(each).strip())]
        verdicts.append(is_one_of(answer, aliases))
        if verdicts[at] or grader == "exact_match" or not answer or offers_several(answer, aliases):
            continue
        verdicts[at] = any(overlaps(question, answer, alias) for alias in aliases)
        if grader == "entailment" and not verdicts[at]:
            doubtful += [(at, Claim(question, answer, alias)) for alias in aliases if not _is_letter(alias)]
    if grader == "entailment":
        assert entails is not None
        for (at, _), same in zip(doubtful, entail_each_other([claim for _, claim in doubtful], entails), strict=True):
            verdicts[at] |= same
    return verdicts
