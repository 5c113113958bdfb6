"""Which way of scoring suits the data."""

from trl_coverage.data.prompts import ANSWER_COLUMNS, Prompt
from trl_coverage.errors import SetupError

from .answers import AnswerScorer
from .base import Scorer
from .embedding import Embedder
from .texts import FEWEST_SINGLES, TextScorer, has_one_reference
from .verified import VerifierScorer
from .verifiers import Verifier, find_verifier

KINDS = ("verifier", "answers", "texts")


def choose_scorer(
    prompts: list[Prompt],
    kind: str | None,
    verifier: str | Verifier | None,
    threshold: float,
    embedding_model: str,
    device: str | None = None,
) -> Scorer:
    """The kind that is named, or else the one that the columns imply."""
    if kind is not None and kind not in KINDS:
        raise SetupError(f"`scoring` must be one of {', '.join(KINDS)}; got {kind!r}.")
    if verifier is not None and kind not in (None, "verifier"):
        raise SetupError(f"`scoring: {kind}` does not use a `verifier`. Remove one of the two.")
    first = prompts[0]
    kind = kind or ("verifier" if verifier is not None else implied_kind(first))
    if kind is None:
        raise SetupError(
            f"{first.where}: there is nothing to score against. Add a column `answers` (aliases of the right answer), "
            "`clusters` (answers with counts) or `completion` (reference texts), or name a `verifier`."
        )
    if kind == "verifier":
        return VerifierScorer(find_verifier(verifier or _implied_verifier(first)), threshold)
    return AnswerScorer() if kind == "answers" else TextScorer(Embedder(embedding_model, device))


def has_nothing_to_score_against(prompts: list[Prompt], most: int | None) -> bool:
    """A lone reference is judged against those of other prompts, so a handful of them are as good as none."""
    kinds = set(map(implied_kind, prompts))
    are_few = min(len(prompts), most or len(prompts)) < FEWEST_SINGLES
    return kinds == {None} or (kinds == {"texts"} and are_few and all(map(has_one_reference, prompts)))


def implied_kind(prompt: Prompt) -> str | None:
    """None for a prompt alone."""
    if prompt.values("clusters"):
        return "answers"
    if any(map(prompt.values, ANSWER_COLUMNS)):
        return "verifier"
    return "texts" if prompt.references() else None


def _implied_verifier(prompt: Prompt) -> str:
    worked = prompt.values("solution") or any("####" in str(answer) for answer in prompt.values("answer"))
    return "math" if worked else "exact_match"
