"""Adding `distinct`, `top_share` and `sound` to the scores of any scorer."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from trl_coverage.core.reasoning import after_reasoning
from trl_coverage.data.prompts import Prompt
from trl_coverage.scoring.base import Drawn, PromptScores, Samples, Scorer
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
from .soundness import Asked, Soundness, is_fragment

RULES_VERSION = 1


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

        self._judge: Callable[[Sequence[Asked]], list[NDArray]] | None = None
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

    def add_to(self, table: Mapping[str, PromptScores], drawn: Sequence[Drawn]) -> None:
        """Those of all these prompts go to each model together."""
        drawn = [each for each in drawn if each.prompt.id in table]
        asked = [Asked(prompt, [after_reasoning(each.text).strip() for each in samples]) for prompt, samples in drawn]
        accepted = [table[prompt.id].accepted for prompt, _ in drawn]
        matched = [
            np.zeros(len(own.answers), bool) if flags is None else flags
            for own, flags in zip(asked, accepted, strict=True)
        ]
        flags = self._are_sound(drawn, asked, matched)
        usable = [
            Answers(str(own.prompt), [*compress(own.answers, sound)]) for own, sound in zip(asked, flags, strict=True)
        ]
        grouped = group_by_meaning(usable, self._embed, self._relate)
        for (prompt, _), sound, classes in zip(drawn, flags, grouped, strict=True):
            scores = table[prompt.id]
            scores.classes = np.full(len(sound), UNSOUND)
            scores.classes[sound] = classes
            scores.figures |= variety_figures(scores.classes)

    def _are_sound(self, drawn: Sequence[Drawn], asked: list[Asked], matched: list[NDArray]) -> list[NDArray]:
        if self._judge is None:
            return matched
        if self._has_reward:
            verdicts = zip(self._judge(asked), matched, asked, strict=True)
            return [good & (own | (not self._verifies)) & [*map(bool, of.answers)] for good, own, of in verdicts]
        flags = [self._match_references(*each) for each in zip(asked, matched, strict=True)]
        doubtful = [at for at, own in enumerate(flags) if not own.all()]
        for at, good in zip(
            doubtful, self._judge([_whole(asked[at], drawn[at].samples) for at in doubtful]), strict=True
        ):
            flags[at] |= good
        return flags

    def _match_references(self, asked: Asked, accepted: NDArray) -> NDArray:
        if isinstance(self._scorer, TextScorer) and has_one_reference(asked.prompt):
            accepted = np.zeros_like(accepted)  # a lone reference's ball holds anything on the topic
        references = set(map(normalise, asked.prompt.references())) - {""}
        return accepted | [normalise(answer) in references for answer in asked.answers]

    def _relate(self, pairs: Sequence[Pair]) -> list[Relation]:
        return self._inference.relations(pairs) if self._can_infer else [Relation.NEITHER] * len(pairs)


def _whole(asked: Asked, samples: Samples) -> Asked:
    """With nothing in the place of a fragment."""
    pairs = zip(asked.answers, samples, strict=True)
    return Asked(asked.prompt, ["" if is_fragment(answer, sample.was_cut_off) else answer for answer, sample in pairs])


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
