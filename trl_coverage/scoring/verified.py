"""Scoring by verdicts: precision is the share accepted, and recall is pass@k."""

import asyncio
import inspect
import math
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from transformers import TrainerState

from trl_coverage.data.prompts import ANSWER_COLUMNS, Prompt, at_most, fingerprint
from trl_coverage.errors import SetupError

from .base import RULES_VERSION, Meanings, PromptScores, Samples, Scorer
from .identity import identity_of
from .precision_recall import all_fail
from .verifiers import BUILT_IN, Verifier

PAPERS_BUDGET = 100


class VerifierScorer(Scorer):
    """Without a verifier, each sample's own `correct` is the verdict."""

    kind = "verifier"

    def __init__(self, verifier: Verifier | None, threshold: float) -> None:
        self.verifier, self.threshold = verifier, threshold
        self.settings = [None, threshold]  # a file does not say who graded it
        self._identity = ""
        self.start_over(trainer_state=None)

    def start_over(self, trainer_state: TrainerState | None = None) -> None:
        self.trainer_state = trainer_state
        self.judged = self.raised = self.accepted = 0
        self._first_error = ""

    def usable(self, prompts: list[Prompt], most: int | None = None) -> list[Prompt]:
        if self.verifier in BUILT_IN.values() and (bare := next((p for p in prompts if not p.aliases()), None)):
            raise SetupError(f"{bare.where}: the verifier needs the right answers, in a column named `answers`.")
        prompts = at_most(prompts, most)
        if self.verifier is not None:
            named = _parameters(self.verifier)
            columns = [{key: value for key, value in prompt.rows[0].items() if key in named} for prompt in prompts]
            self.settings = [self._identity, fingerprint(columns), self.threshold]
        return prompts

    def identify(self) -> None:
        """Put what the verifier does into `settings`. It may hold a whole model, so only a sweep pays for this."""
        if self.verifier is not None:
            built_in = self.verifier in BUILT_IN.values()
            self._identity = f"{self.verifier.__name__} {RULES_VERSION}" if built_in else identity_of(self.verifier)

    def score(self, prompt: Prompt, samples: Samples) -> PromptScores | None:
        given = self._rewards(self.verifier, prompt, samples) if self.verifier else [each.correct for each in samples]
        if len(rewards := [each for each in given if each is not None and not math.isnan(each)]) < len(given):
            return None
        accepted = [reward if isinstance(reward, bool) else reward >= self.threshold for reward in rewards]
        n, c = len(accepted), sum(accepted)
        self.judged, self.accepted = self.judged + n, self.accepted + c
        budgets = sorted({n, *(k for k in (*(2**power for power in range(20)), 10, PAPERS_BUDGET) if k < n)})
        passes = 1 - all_fail(n, c, n)
        scores = {f"pass_at_{k}": float(passes[k]) for k in budgets}
        if n >= PAPERS_BUDGET:
            scores["pass_at_100_minus_pass_at_1"] = scores["pass_at_100"] - scores["pass_at_1"]
        return PromptScores({"precision": c / n, "recall": scores[f"pass_at_{n}"], **scores}, np.array(accepted))

    def describe(self, budget: int) -> Meanings:
        judge = f"`{getattr(self.verifier, '__name__', 'the verifier')}`" if self.verifier else "their own `correct`"
        return Meanings(f"the share of samples accepted by {judge}", f"pass@{budget}")

    def notes(self) -> list[str]:
        if self.raised:
            return [f"The verifier raised on {self.raised} samples, which count as failed. First: {self._first_error}"]
        if self.judged and not self.accepted:
            return ["No sample was accepted. Check `verifier` and `verifier_threshold`; cut run-on text with `stop`."]
        if self.verifier is None:
            return ["The verdicts are the file's own. Compare this sweep only with files graded in the same way."]
        return []

    def _rewards(self, verifier: Verifier, prompt: Prompt, samples: Samples) -> list[float | None]:
        try:
            return self._call(verifier, prompt, samples)
        except Exception as error:
            if len(samples) > 1:  # one bad sample must not fail the others
                return [reward for sample in samples for reward in self._rewards(verifier, prompt, [sample])]
            self.raised += 1
            self._first_error = self._first_error or f"{type(error).__name__}: {error}"
            return [-math.inf]

    def _call(self, verifier: Verifier, prompt: Prompt, samples: Samples) -> list[float | None]:
        columns = {key: value for key, value in prompt.rows[0].items() if key not in ("completion", "completion_ids")}
        if verifier in BUILT_IN.values():
            columns["answers"] = prompt.aliases()
        texts = [sample.text for sample in samples]
        chats = [[{"role": "assistant", "content": text}] for text in texts]
        keywords: dict[str, object] = {key: [value] * len(samples) for key, value in columns.items()}
        keywords |= {
            "prompts": [prompt.content] * len(samples),
            "completions": texts if isinstance(prompt.content, str) else chats,
            "completion_ids": [sample.token_ids for sample in samples],
            "trainer_state": self.trainer_state,
            "log_extra": _ignore,
            "log_metric": _ignore,
        }
        rewards = verifier(**keywords)
        if isinstance(rewards, Coroutine):
            with ThreadPoolExecutor(1) as thread:  # a notebook's own event loop is already running
                rewards = thread.submit(asyncio.run, rewards).result()
        if len(rewards) != len(samples):
            raise ValueError(f"it returned {len(rewards)} rewards for {len(samples)} completions")
        return [None if reward is None else float(reward) for reward in rewards]


def _parameters(verifier: Verifier) -> set[str]:
    """The columns that it asks for by name. A sweep compares references and answers itself, in any order."""
    try:
        return inspect.signature(verifier).parameters.keys() - {"completion", "completion_ids", *ANSWER_COLUMNS}
    except ValueError:  # some compiled functions have no signature
        return set()


def _ignore(*_: object, **__: object) -> None:
    pass
