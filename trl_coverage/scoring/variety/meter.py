"""Adding `distinct`, `top_share` and `sound` to the scores of any scorer."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from trl_coverage.core.reasoning import after_reasoning
from trl_coverage.data.prompts import Prompt
from trl_coverage.scoring.base import PromptScores, ReadSamples, Samples, Scorer
from trl_coverage.scoring.embedding import Embedder
from trl_coverage.scoring.entailment import Entailment, Pair, Relation
from trl_coverage.scoring.loading import ModelMissing
from trl_coverage.scoring.normalise import normalise
from trl_coverage.scoring.texts import TextScorer, has_one_reference

from .figures import UNSOUND, variety_figures
from .judge import Judge
from .keys import VarietyKeys
from .meanings import Answers, group_by_meaning
from .reward import RewardModel
from .soundness import Soundness, is_fragment

RULES_VERSION = 1
SAMPLES_AT_ONCE = 4096


class VarietyMeter:
    def __init__(
        self, keys: VarietyKeys, scorer: Scorer, prompts: Sequence[Prompt], embedding_model: str, device: str
    ) -> None:
        self._scorer, self._verifies, self.notes = scorer, scorer.kind == "verifier", list[str]()
        self._inference = Entailment(keys.meaning_model, device)
        self._inference.load()
        self._can_infer = self._inference.reads_language([str(prompt) for prompt in prompts])
        if not self._can_infer:
            self.notes.append(
                f"{keys.meaning_model} cannot read the language of these prompts, so meanings are told apart by "
                "embeddings alone. Set a `meaning_model` and a `judge_model` that can."
            )
        if isinstance(scorer, TextScorer):
            self._embed = scorer.embed
        else:
            self._embed = Embedder(embedding_model, device).for_references({p.where: [str(p)] for p in prompts})

        self._judge: Callable[[Prompt, Sequence[str]], NDArray] | None = None
        self._has_reward, judges = bool(keys.reward_model), ["the verifier"] * self._verifies
        if keys.reward_model:
            self._judge = RewardModel(keys.reward_model, keys.reward_threshold, device)
            judges.append(f"`{keys.reward_model}`")
        elif not self._verifies:
            self._judge = Soundness(Judge(keys.judge_model, device), self._embed)
        self.soundness = (
            f"the share of samples that {' and '.join(judges)} accepted"
            if judges
            else f"the share of samples that match a reference, or that `{keys.judge_model}` finds fluent and relevant"
        )
        models = [self._embed.name, keys.meaning_model, keys.reward_model or keys.judge_model]
        self.settings: JsonValue = [RULES_VERSION, *models, keys.reward_threshold]

    def add_to(self, table: Mapping[str, PromptScores], prompts: Sequence[Prompt], read: ReadSamples) -> None:
        waiting: list[tuple[PromptScores, NDArray, Answers]] = []
        for prompt in (each for each in prompts if each.id in table):
            samples = read(prompt)
            answers = [after_reasoning(sample.text).strip() for sample in samples]
            sound = self._are_sound(prompt, samples, answers, table[prompt.id].accepted)
            waiting.append((table[prompt.id], sound, Answers(str(prompt), [*compress(answers, sound)])))
            if len(waiting) * len(answers) >= SAMPLES_AT_ONCE:
                self._group(waiting)
                waiting = []
        self._group(waiting)

    def _are_sound(self, prompt: Prompt, samples: Samples, answers: list[str], accepted: NDArray | None) -> NDArray:
        matched = np.zeros(len(answers), dtype=bool) if accepted is None else accepted
        if self._judge is None:
            return matched
        if self._has_reward:
            return self._judge(prompt, answers) & (matched | (not self._verifies)) & [*map(bool, answers)]
        if isinstance(self._scorer, TextScorer) and has_one_reference(prompt):
            matched = np.zeros_like(matched)  # a lone reference's ball holds anything on the topic
        references = set(map(normalise, prompt.references())) - {""}
        matched = matched | [normalise(answer) in references for answer in answers]
        whole = ["" if is_fragment(each, of.was_cut_off) else each for each, of in zip(answers, samples, strict=True)]
        return matched if matched.all() else matched | self._judge(prompt, whole)

    def _group(self, waiting: list[tuple[PromptScores, NDArray, Answers]]) -> None:
        grouped = group_by_meaning([answers for *_, answers in waiting], self._embed, self._relate)
        for (scores, sound, _), classes in zip(waiting, grouped, strict=True):
            scores.classes = np.full(len(sound), UNSOUND)
            scores.classes[sound] = classes
            scores.figures |= variety_figures(scores.classes)

    def _relate(self, pairs: Sequence[Pair]) -> list[Relation]:
        return self._inference.relations(pairs) if self._can_infer else [Relation.NEITHER] * len(pairs)


class Loaded(NamedTuple):
    meter: VarietyMeter | None
    notes: list[str]


def load_meter(
    keys: VarietyKeys, scorer: Scorer, prompts: Sequence[Prompt], embedding_model: str, device: str
) -> Loaded:
    """Unless a key asks for variety, a machine that cannot get the models does the rest of the work without it."""
    if keys.variety is False:
        return Loaded(None, [])
    try:
        meter = VarietyMeter(keys, scorer, prompts, embedding_model, device)
    except ModelMissing as error:
        if keys.insists_on_variety:
            raise
        return Loaded(None, [f"`distinct`, `top_share` and `sound` are not measured. {str(error).splitlines()[0]}"])
    return Loaded(meter, meter.notes)
