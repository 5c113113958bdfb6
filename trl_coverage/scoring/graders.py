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
    """Whether one of the two has all the other's telling words. Repeating the question tells nothing."""
    asked, given, gold = (set(normalise(text).split()) - _FILLERS for text in (question, answer, alias))
    if gold - asked:
        given, gold = given - asked, gold - asked
    return bool(given and gold) and (given <= gold or gold <= given)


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
