"""Whether a short answer is one of a question's aliases, as a person would judge it."""

from collections.abc import Sequence

from .clusters import Entails, entail_each_other
from .normalise import normalise

GRADERS = ("exact_match", "overlap", "entailment")

# Number words, negations and words such as "before" are not here: they change an answer.
_FILLERS = frozenset(
    "a an the of in on at to for from by and or is are was were about around approximately roughly between".split()  # noqa: SIM905
)

Graded = tuple[str, str, Sequence[str]]  # a question, an answer, and the aliases of the right one


def overlaps(question: str, answer: str, alias: str) -> bool:
    """Whether the answer has all the alias's words, or adds to the question only words of the alias."""
    asked, given, gold = map(_words, (question, answer, alias))
    if gold <= asked:  # as in "Jupiter or Mars?", where a wrong answer can name the right one too
        return bool(given) and given <= gold
    return gold <= given or (bool(given - asked) and given - asked <= gold)


def _words(text: str) -> set[str]:
    words = normalise(text).split()
    return set(words) - _FILLERS | ({"a"} if words[-1:] == ["a"] else set())  # as in "vitamin A"


def grade(items: Sequence[Graded], grader: str, entails: Entails | None = None) -> list[bool]:
    """Each grader accepts all that the one before it in `GRADERS` does."""
    verdicts = [
        any(
            normalise(answer) == normalise(alias) or (grader != "exact_match" and overlaps(question, answer, alias))
            for alias in aliases
        )
        for question, answer, aliases in items
    ]
    if grader == "entailment":
        assert entails is not None
        doubtful = [
            (at, (question, answer.strip(), alias))
            for at, (question, answer, aliases) in enumerate(items)
            if not verdicts[at] and answer.strip()
            for alias in aliases
        ]
        for (at, _), same in zip(doubtful, entail_each_other([claim for _, claim in doubtful], entails), strict=True):
            verdicts[at] |= same
    return verdicts
