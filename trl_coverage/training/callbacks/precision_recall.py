"""Precision, recall and variety during training."""

import time
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import TypeAlias

import numpy as np
import transformers
from transformers import TrainerControl, TrainerState, TrainingArguments

from trl_coverage.compat.trainers import KTOTrainer, Trainer
from trl_coverage.core.models import tokenizer_of
from trl_coverage.core.prompt_format import PromptFormat
from trl_coverage.core.terminal import printable
from trl_coverage.data.prompts import Prompt, held_out_prompts
from trl_coverage.data.types import Row
from trl_coverage.errors import SetupError
from trl_coverage.report.text import label
from trl_coverage.report.types import Chart, Media, Table
from trl_coverage.scoring.base import recall_of
from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL
from trl_coverage.scoring.variety.figures import VARIETY_FIGURES
from trl_coverage.scoring.verifiers import Verifier

from .attached import AttachedCallback
from .collapse import CollapseAlert
from .coverage_meter import CoverageMeter, Measurement, SetMeter
from .precision_recall_settings import CoverageEvalSettings
from .reward_drift import drift_figure_in
from .trackers import before_the_summary, is_run_summary, log_media, log_scalars

TABLE_PROMPTS, TABLE_SAMPLES = 16, 8
PRINTED = {"distinct": ".2f", "sound": ".0%", "precision": ".0%", "recall": ".0%", "cut_off": ".0%"}
EvalData: TypeAlias = Iterable[Row] | Mapping[str, Iterable[Row]]
_DEFAULTS = CoverageEvalSettings()


class PrecisionRecallCallback(AttachedCallback):
    """Samples from the model, and logs `eval_precision`, `eval_recall` and `eval_distinct`.

    See docs/reference/callbacks.md.

    Args:
        trainer: One of ours, or TRL's for SFT, DPO, KTO, GRPO or RLOO. Leave it out in `callbacks=[...]`.
        eval_dataset: Rows with a prompt and any references, or a dict of such sets. By default, the trainer's own.
        steps: Optimizer steps between measurements. By default it measures at each evaluation.
        meter: A ready `CoverageMeter`, in place of `eval_dataset` and the arguments below.

    The others are the config's `coverage_*` fields without the prefix. `verifier` may also be a function.
    """

    def __init__(
        self,
        trainer: transformers.Trainer | None = None,
        eval_dataset: EvalData | None = None,
        *,
        steps: int | None = None,
        num_prompts: int = _DEFAULTS.coverage_num_prompts,
        num_samples: int = _DEFAULTS.coverage_num_samples,
        temperature: float = _DEFAULTS.coverage_temperature,
        max_new_tokens: int | None = None,
        prompt_format: PromptFormat | None = None,
        stop: Sequence[str] | None = None,
        scoring: str | None = None,
        verifier: str | Verifier | None = None,
        verifier_threshold: float = _DEFAULTS.coverage_verifier_threshold,
        embedding_model: str = DEFAULT_EMBEDDING_MODEL,
        leakage: bool = False,
        variety: bool | None = None,
        judge_model: str = _DEFAULTS.coverage_judge_model,
        meaning_model: str = _DEFAULTS.coverage_meaning_model,
        reward_model: str | None = None,
        reward_threshold: float = _DEFAULTS.coverage_reward_threshold,
        collapse_threshold: float = _DEFAULTS.coverage_collapse_threshold,
        collapse_patience: int = _DEFAULTS.coverage_collapse_patience,
        collapse_stop: bool = False,
        meter: CoverageMeter | None = None,
    ) -> None:
        self._settings = CoverageEvalSettings(
            coverage_eval_steps=steps,
            coverage_num_prompts=num_prompts,
            coverage_num_samples=num_samples,
            coverage_temperature=temperature,
            coverage_max_new_tokens=max_new_tokens,
            coverage_prompt_format=prompt_format,
            coverage_stop=stop,  # type: ignore[arg-type]
            coverage_scoring=scoring,
            coverage_verifier=verifier,  # type: ignore[arg-type]
            coverage_verifier_threshold=verifier_threshold,
            coverage_embedding_model=embedding_model,
            coverage_leakage=leakage,
            coverage_variety=variety,
            coverage_judge_model=judge_model,
            coverage_meaning_model=meaning_model,
            coverage_reward_model=reward_model,
            coverage_reward_threshold=reward_threshold,
            coverage_collapse_threshold=collapse_threshold,
            coverage_collapse_patience=collapse_patience,
            coverage_collapse_stop=collapse_stop,
        )
        self.steps, self._eval_dataset, self._meter = steps, eval_dataset, meter
        super().__init__(trainer)

    def fit_to(self, trainer: Trainer) -> None:
        meter = self._meter or CoverageMeter(_prompts(trainer, self._eval_dataset), self._settings, trainer.args.seed)
        self.meters, self._collapse = meter.sets, CollapseAlert(trainer, meter.settings)
        self._choices = {name: each.fit_to(trainer) for name, each in self.meters.items()}
        self._latest: dict[str, tuple[int, dict[str, float]]] = {}  # by set: the step, and its metrics
        self._began: float | None = None
        self._spent = 0.0
        self._told: set[str] = set()
        self._check_metric_for_best_model(trainer.args)

    def _check_metric_for_best_model(self, args: TrainingArguments) -> None:
        best_by = (args.metric_for_best_model or "").removeprefix("eval_")
        if "" not in self.meters and best_by in ("precision", "recall", *VARIETY_FIGURES):
            raise SetupError(
                f"Each evaluation set has its own {best_by}. Name one, as in "
                f"`metric_for_best_model: {next(iter(self.meters))}_{best_by}`."
            )
        for name, meter in self.meters.items():
            figure = best_by.removeprefix(name and f"{name}_")
            if figure in VARIETY_FIGURES and not meter.variety:
                raise SetupError(
                    " ".join([f"`metric_for_best_model: {best_by}` needs variety measured.", *meter.notes])
                )
            if figure in ("precision", "recall") and meter.scorer.kind == "prompts":
                raise SetupError(f"`metric_for_best_model: {best_by}` needs references. `distinct` does not.")
            if figure == "top_share":  # transformers takes all but a loss as better when greater
                args.greater_is_better = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        super().on_train_begin(args, state, control)
        self._latest, self._began, self._spent = {}, time.perf_counter(), 0.0
        self._collapse.on_resume(state, control)
        for name, meter in self.meters.items():
            if meter.variety and state.global_step == 0:
                self._measure(name, state)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self.steps and state.global_step % self.steps == 0:
            for name in self.meters:
                self._measure(name, state)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: dict[str, float]
    ) -> None:
        self.attach_to_caller()
        # A metric that picks the best checkpoint is needed at every evaluation.
        metrics, best_by = given["metrics"], (args.metric_for_best_model or "").removeprefix("eval_")
        needed = best_by and f"eval_{best_by}" not in metrics and not drift_figure_in(args)
        training, own = self.trainer.is_in_train, self.trainer.eval_dataset
        for name in self.meters:
            if isinstance(own, Mapping) and name in own and not any(k.endswith(f"_{name}_runtime") for k in metrics):
                continue  # the trainer evaluates its sets one by one
            if training and self._is_measured(name, state):
                metrics.update(self._latest[name][1])
            elif not training or not self.steps or needed or state.global_step == 0:
                metrics.update(self._measure(name, state))
            if needed and best_by.endswith("top_share") and self.meters[name].variety:
                metrics.setdefault(f"eval_{name and f'{name}_'}top_share", 1.0)  # no prompt has two sound samples

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: dict[str, float]
    ) -> None:
        if is_run_summary(given["logs"]):
            with before_the_summary(state):
                for name in self.meters:
                    if not self._is_measured(name, state):
                        self._measure(name, state)
                self._collapse.on_last_measurement(state, control)

    def _is_measured(self, name: str, state: TrainerState) -> bool:
        return name in self._latest and self._latest[name][0] == state.global_step

    def _measure(self, name: str, state: TrainerState) -> dict[str, float]:
        started, meter, prefix = time.perf_counter(), self.meters[name], name and f"{name}_"
        measurement = meter.measure(self.trainer)
        metrics = {f"eval_{prefix}{figure}": value for figure, value in measurement.figures.items()}
        self._latest[name] = state.global_step, metrics
        log_scalars(self.trainer, metrics)
        if measurement.scores:
            log_media(self.trainer, lambda: _media(meter, measurement, prefix))
        if self.trainer.is_world_process_zero():
            self._tell(name, measurement, time.perf_counter() - started)
        if "distinct" in measurement.figures and self.trainer.is_in_train:
            self._collapse.see(name, measurement.figures["distinct"], state, self.trainer.control)
        return metrics

    def _tell(self, name: str, measurement: Measurement, seconds: float) -> None:
        meter, self._spent = self.meters[name], self._spent + seconds
        tokens = sum(len(sample.token_ids) for samples in measurement.samples.values() for sample in samples)
        cost = f"{len(meter.prompts)} prompts x {meter.num_samples} samples, {tokens} tokens, {seconds:.1f} s"
        if self._began is not None and self.trainer.is_in_train:
            cost += f"; {self._spent / (time.perf_counter() - self._began):.0%} of the run so far"
        meanings = meter.scorer.describe(meter.num_samples)._asdict() if "recall" in measurement.figures else {}
        meanings |= {"sound": meter.variety.soundness} if meter.variety else {}
        lines = [*(f"{figure.capitalize()} is {text}." for figure, text in meanings.items()), *meter.notes]
        if left_out := len(meter.prompts) - len(measurement.scores):
            lines.append(f"The verifier gave None for {left_out} of {len(meter.prompts)} prompts, which are left out.")
        new = [line for line in [self._choices[name], *lines, *meter.scorer.notes()] if line not in self._told]
        self._told.update(new)
        opening = f"Coverage evaluation{name and f' of {name}'}: {cost}"
        print(printable("\n  ".join(filter(None, [opening, _in_short(measurement.figures), *new]))), flush=True)


def _in_short(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{label(name)} {figures[name]:{spec}}" for name, spec in PRINTED.items() if name in figures)


def _media(meter: SetMeter, measurement: Measurement, prefix: str) -> dict[str, Media]:
    rows = [
        [str(prompt), sample.text, *(None if of is None else of[at].item() for of in (scores.accepted, scores.classes))]
        for prompt in meter.prompts[:TABLE_PROMPTS]
        if (scores := measurement.scores.get(prompt.id)) is not None
        for at, sample in enumerate(measurement.samples[prompt.id][:TABLE_SAMPLES])
    ]
    if curves := [scores.curve for scores in measurement.scores.values() if scores.curve is not None]:
        precision = meter.scorer.curve(np.mean(curves, axis=0))
        axes, points = ["recall", "precision"], np.column_stack([recall_of(precision), precision]).tolist()
    else:
        budgets = {name.removeprefix("pass_at_"): value for name, value in measurement.figures.items()}
        axes, points = ["k", "pass_at_k"], [[int(k), value] for k, value in budgets.items() if k.isdecimal()]
    media = dict[str, Media]({f"eval/{prefix}samples": Table("", ["prompt", "sample", "accepted", "meaning"], rows)})
    if points:
        media[f"eval/{prefix}curve"] = Chart(Table("Coverage", axes, points), axes[0], axes[1])
    return media


def add_if_configured(trainer: Trainer, eval_dataset: EvalData | None, meter: CoverageMeter | None) -> None:
    """Give one of our trainers the callback that its config asks for."""
    args = trainer.args
    if isinstance(args, CoverageEvalSettings) and args.coverage_eval:
        meter = meter or CoverageMeter(_prompts(trainer, eval_dataset), args, args.seed)
        trainer.add_callback(PrecisionRecallCallback(trainer, meter=meter, steps=args.coverage_eval_steps))


def _prompts(trainer: Trainer, eval_dataset: EvalData | None) -> dict[str, list[Prompt]]:
    data = trainer.eval_dataset if eval_dataset is None else eval_dataset
    if data is None:
        raise SetupError("Measuring coverage needs an `eval_dataset` with prompts.")
    named = data if isinstance(data, Mapping) else {"": data}
    if isinstance(trainer, KTOTrainer):  # which also takes 0 and 1 for labels
        named = {name: _with_boolean_labels(rows) for name, rows in named.items()}
    sets = {str(name): held_out_prompts(rows) for name, rows in named.items()}
    end = tokenizer_of(trainer.processing_class).eos_token
    for row in (row for prompts in sets.values() for prompt in prompts for row in prompt.rows):
        for column in ("completion", "chosen"):
            if isinstance(row.get(column), str):  # the trainer has added the end token to its own data
                row[column] = row[column].removesuffix(end)
    return sets


def _with_boolean_labels(rows: Iterable[Row]) -> Iterable[Row]:
    changed = (row | {"label": bool(row["label"])} if "label" in row else row for row in rows)
    return [*changed] if isinstance(rows, Sized) else changed
