"""Sampling from a trainer's model on all ranks, and scoring the samples."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from accelerate.utils import broadcast_object_list
from tqdm import tqdm

from trl_coverage.compat.sharding import model_for_sampling, must_sample_in_step
from trl_coverage.compat.trainers import Trainer
from trl_coverage.core.models import tokenizer_of
from trl_coverage.core.modes import keeping_random_state
from trl_coverage.core.ranks import from_every_replica, replica_position
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError, refuse
from trl_coverage.sampling.grid import grid_problems
from trl_coverage.sampling.length import WORKING_ROOM, default_length
from trl_coverage.sampling.local.sampler import LocalSampler, Share, encode_prompt
from trl_coverage.sampling.params import SamplingParams, stop_strings
from trl_coverage.sampling.prompting import FormatChoice, choose_format, in_format
from trl_coverage.sampling.statistics import Statistics
from trl_coverage.sampling.types import Request, Sample
from trl_coverage.scoring.base import PromptScores
from trl_coverage.scoring.choose import choose_scorer, has_nothing_to_score_against
from trl_coverage.scoring.prompts_alone import PromptsAlone
from trl_coverage.scoring.table import figure_names, score_prompts
from trl_coverage.scoring.variety.meter import load_meter

from .precision_recall_settings import CoverageEvalSettings
from .trained_format import format_of_rows

LEAST_LENGTH = 64
SCORING_DEVICE = "cpu"  # the accelerator's memory is the trainer's


@dataclass
class Measurement:
    figures: dict[str, float]  # means over prompts
    samples: dict[str, list[Sample]]  # by prompt id
    scores: dict[str, PromptScores]  # by prompt id; on the first rank only


class CoverageMeter:
    """A meter for each evaluation set, by name. A lone set's name is empty. Making one needs no model."""

    def __init__(
        self, sets: Mapping[str, list[Prompt]] | list[Prompt], settings: CoverageEvalSettings, seed: int
    ) -> None:
        named = sets if isinstance(sets, Mapping) else {"": sets}
        self.settings = settings
        self.sets = {name: SetMeter(prompts, settings, seed) for name, prompts in named.items()}


class SetMeter:
    def __init__(self, prompts: list[Prompt], settings: CoverageEvalSettings, seed: int) -> None:
        self.settings, self.temperature = settings, float(settings.coverage_temperature)
        self.num_samples = settings.coverage_num_samples
        length = settings.coverage_max_new_tokens or (
            WORKING_ROOM if settings.coverage_verifier == "math" else LEAST_LENGTH
        )
        self.params = SamplingParams(length, stop_strings(settings.coverage_stop), seed)
        self.statistics = Statistics(reshape=settings.coverage_leakage)
        refuse(
            [*settings.coverage_problems()]
            or [*self.params.problems(), *grid_problems([self.temperature], self.num_samples)]
        )
        keys, embedding_model = settings.variety_keys(), settings.coverage_embedding_model
        kind, verifier, most = settings.coverage_scoring, settings.coverage_verifier, settings.coverage_num_prompts
        with keeping_random_state():
            if kind or verifier or keys.variety is False or not has_nothing_to_score_against(prompts, most):
                threshold = settings.coverage_verifier_threshold
                self.scorer = choose_scorer(prompts, kind, verifier, threshold, embedding_model, SCORING_DEVICE)
            else:
                self.scorer, keys.variety = PromptsAlone(), True
            self.prompts = self.scorer.usable(prompts, most)
            keys.variety = True if settings.coverage_collapse_stop else keys.variety
            self.variety, self.notes = load_meter(keys, self.scorer, self.prompts, embedding_model, SCORING_DEVICE)

    def fit_to(self, trainer: Trainer) -> str:
        """Encode the prompts for this trainer's model, so that a bad one fails now. Returns the choices, in words."""
        tokenizer, asked = tokenizer_of(trainer.processing_class), self.settings.coverage_prompt_format
        choice = (
            FormatChoice(asked, "`prompt_format` says so")
            if asked
            else choose_format(self.prompts, tokenizer, format_of_rows(trainer))
        )
        if getattr(trainer, "tools", None):
            raise SetupError("Measuring coverage runs no tools, so its samples would not be those of this trainer.")
        # GRPO and RLOO have their own settings for generating.
        template, limit = (
            getattr(trainer.args, name, None) for name in ("chat_template_kwargs", "max_completion_length")
        )
        seen = [in_format(prompt, choice.target).with_template_defaults(template or {}) for prompt in self.prompts]
        if self.settings.coverage_max_new_tokens is None:
            length = limit or default_length(seen, self.params.max_new_tokens, tokenizer, trainer.model.config)
            self.params = replace(self.params, max_new_tokens=length)
        for prompt in seen:
            encode_prompt(trainer.processing_class, trainer.model.config, prompt, self.params.max_new_tokens)
        # The same random streams at every measurement, so that only the model changes between two.
        params = self.params.at(self.temperature)
        self.requests = [Request(at, prompt, params, range(self.num_samples)) for at, prompt in enumerate(seen)]
        return f"{choice.describe(self.prompts)} A sample has at most {self.params.max_new_tokens} tokens."

    def measure(self, trainer: Trainer) -> Measurement:
        """Every rank must call this. All get the same figures."""
        with keeping_random_state():
            samples, scores = self._sample(trainer), {}
            if trainer.is_world_process_zero():
                self.scorer.start_over(trainer.state)
                scores = score_prompts(self.scorer, self.prompts, lambda prompt: samples[prompt.id], self.variety)
        means = {
            name: float(np.mean([s.figures[name] for s in scores.values() if name in s.figures]))
            for name in figure_names(scores)
        }
        if self.statistics:
            means |= _leakage_and_width([sample.statistics for each in samples.values() for sample in each])
        return Measurement(broadcast_object_list([means])[0], samples, scores)

    def _sample(self, trainer: Trainer) -> dict[str, list[Sample]]:
        in_step = must_sample_in_step(trainer)
        replica, replicas = (0, 1) if in_step else replica_position(trainer)
        with model_for_sampling(trainer) as model, trainer.accelerator.autocast():
            batch_size = trainer.args.per_device_eval_batch_size * min(self.num_samples, 8)
            share = Share(replica, replicas, self.num_samples)
            sampler = LocalSampler(model, trainer.processing_class, batch_size, self.statistics, share, in_step=in_step)
            drawn = (sample for batch in sampler.draw(self.requests) for sample in batch)
            quiet = trainer.args.disable_tqdm or not trainer.is_world_process_zero()
            total = len(self.requests) * self.num_samples // replicas
            mine = [*tqdm(drawn, "Sampling", total, leave=False, disable=quiet, unit=" samples")]
        everyone = [sample for share in from_every_replica(trainer, mine)[:replicas] for sample in share]
        samples = defaultdict(list)
        for sample in sorted(everyone, key=lambda sample: sample.sample_index):
            samples[self.prompts[sample.prompt_index].id].append(sample)
        return samples


def _leakage_and_width(responses: list[dict[str, float]]) -> dict[str, float]:
    """Never leakage alone: a collapsed model and a near-uniform one both leak little."""
    names = ("retained_mass_90_mean", "width_90_pre_mean", "width_90_pre_p10")
    retained, width, p10 = np.mean([[each[name] for name in names] for each in responses], axis=0).tolist()
    return {"leakage": 1 - retained, "width": width, "width_p10": p10}
