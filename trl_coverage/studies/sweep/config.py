"""The keys of a sweep recipe."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

from trl_coverage.core.keys import count_problems, key
from trl_coverage.data.sources import name_of
from trl_coverage.errors import missing_extra
from trl_coverage.sampling.grid import grid_problems
from trl_coverage.sampling.length import WORKING_ROOM
from trl_coverage.sampling.params import SamplingKeys, SamplingParams
from trl_coverage.sampling.statistics import Statistics
from trl_coverage.scoring.choose import KINDS
from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL
from trl_coverage.scoring.variety.keys import VarietyKeys
from trl_coverage.studies.config import Files, StudyConfig, listed

from .search_keys import SearchKeys

DEFAULT_TEMPERATURES = [0.3, 0.5, 0.7, 0.85, 1.0, 1.2, 1.5]
DEFAULT_NUM_SAMPLES = 16
FEWEST_BLOCKS = 5
NO_BASELINE = "none"
MOST_CONCURRENCY = 1000  # the `openai` client's connection pool
_FOR_LOADING = ("model_revision", "dtype", "attn_implementation", "load_in_4bit", "reshape_top_k")
_FOR_SAMPLING = (*(each.name for each in fields(SamplingKeys)), "batch_size", "server_url", "server_concurrency")
_FOR_VARIANTS = ("checkpoints", "blends", "stratified")
_FOR_SAMPLING += ("baseline_model", "search", *_FOR_VARIANTS)


@dataclass(kw_only=True)
class SweepConfig(SearchKeys, StudyConfig, VarietyKeys):  # type: ignore[misc]  # the cuts may be lists here
    """What `run_sweep` is to do. See docs/how-to/temperature.md."""

    output_dir: str = key("runs/sweep", "Where the samples, results and report go.")
    model_name_or_path: str | None = key(None, "A model or an adapter. With `server_url`, the name it is served as.")
    samples_file: Files = key(None, "Score these samples, made elsewhere, instead of sampling from a model.")
    server_url: str | None = key(None, "Sample from this OpenAI-compatible server, such as http://localhost:8000/v1.")
    server_concurrency: int = key(64, "The most requests to have open at the server.")
    baseline_model: str | None = key(None, "The model to compare variety with, or `none`. By default the run's start.")

    temperatures: list[float] | None = key(None, f"The grid; 0 is greedy. By default {DEFAULT_TEMPERATURES}.")
    num_samples: int | None = key(None, f"The budget per prompt that recall is for. By default {DEFAULT_NUM_SAMPLES}.")
    num_blocks: int | None = key(
        None, "Repeat the budget this often for each split; 0 splits the prompts instead. By default 5 if they are few."
    )

    scoring: str | None = key(None, "How to score. By default it follows from the columns.", choices=KINDS)
    verifier: str | None = key(None, "`exact_match`, `math`, or a reward function as `file.py:name`.")
    verifier_threshold: float = key(1.0, "The least reward that accepts.")
    embedding_model: str = key(DEFAULT_EMBEDDING_MODEL, "The sentence-transformers model that embeds texts.")
    min_precision: float = key(0.0, "The floor, from 0 to 1, under which no temperature is recommended.")
    recall_ceiling: float | None = key(None, "A known limit on recall, to draw in the figure.")

    budgets: list[int] | None = key(
        None, "With a verifier, the values of k to tabulate. By default 3, 10, 100 and powers of two."
    )
    slopes: str = key(
        "neighbours",
        "Estimate slopes in T from neighbouring temperatures, or by the score identity.",
        choices=["neighbours", "score"],
    )
    turn: bool = key(False, "With a verifier, also give TURN's choice of temperature. Its entropies slow sampling.")
    reshape: bool | None = key(None, "Measure the incoherence signal. By default, where there are prompts alone.")
    reshape_top_k: int | None = key(None, "Renormalise over this many logits, as the paper does. By default all count.")
    rating_column: str | None = key(None, "The column of `samples_file` with your ratings. By default `rating`.")

    @property
    def source(self) -> str | None:
        return name_of(self.samples_file) if self.samples_file else self.model_name_or_path

    @property
    def inputs(self) -> list[str]:
        return [*listed(self.samples_file), *super().inputs]

    @property
    def insists_on_variety(self) -> bool:
        names_baseline = self.baseline_model not in (None, NO_BASELINE) and not self.varies_weights
        return super().insists_on_variety or names_baseline

    @property
    def varies_weights(self) -> bool:
        return not self.server_url and (self.search or bool(self.blends or self.checkpoints))

    @property
    def stratifies(self) -> bool:
        """Beside other levers, stratified sampling is only tried on the winner."""
        return self.stratified and not self.explores

    @property
    def grid(self) -> list[float]:
        return sorted(map(float, self.temperatures or DEFAULT_TEMPERATURES))

    @property
    def params(self) -> SamplingParams:
        size = (self.num_samples or DEFAULT_NUM_SAMPLES) if self.stratifies else None
        return replace(super().params, **self.fixed_cuts._asdict(), stratified=size)

    @property
    def least_length(self) -> int:
        return WORKING_ROOM if self.verifier == "math" else super().least_length

    def problems(self) -> Iterator[str]:
        yield from self._source_problems()
        yield from self._study_problems()
        yield from super().problems()
        yield from self.variety_problems()
        yield from self.search_problems()
        grid = [1] if self.temperatures is None else self.temperatures
        yield from grid_problems(grid, 1 if self.num_samples is None else self.num_samples)
        yield from self.not_shares("min_precision", "recall_ceiling")
        if self.num_blocks and (problems := [*count_problems("num_blocks", self.num_blocks)]):
            yield from problems
        elif self.num_blocks and self.num_blocks < FEWEST_BLOCKS:
            yield f"`num_blocks` must be 0 or at least {FEWEST_BLOCKS}; got {self.num_blocks}."

    def budget_problems(self, num_samples: int, num_temperatures: int) -> Iterator[str]:
        if self.budgets and num_temperatures < 2:
            yield "`budgets` compares temperatures, and needs two or more."
        if too_many := [k for k in self.budgets or () if k > num_samples]:
            yield (
                f"`budgets`: pass@{max(too_many)} cannot be estimated from {num_samples} samples per prompt and "
                f"temperature. It takes at least {max(too_many)}."
            )

    def independence_problems(self) -> Iterator[str]:
        """For stratified samples."""
        for name in self._changed("budgets", "slopes", "turn") + ["reshape"] * bool(self.reshape or self.reshape_top_k):
            yield f"`{name}` needs independent samples, and stratified ones are not."

    def _changed(self, *names: str) -> list[str]:
        return [each.name for each in fields(self) if each.name in names and getattr(self, each.name) != each.default]

    def _study_problems(self) -> Iterator[str]:
        if self.budgets is not None and any(any(count_problems("k", k)) for k in self.budgets or [0]):
            yield f"`budgets` must be one or more whole numbers, each at least 1; got {self.budgets}."
        if self.num_samples or not self.samples_file:
            grid = self.temperatures or DEFAULT_TEMPERATURES
            yield from self.budget_problems(self.num_samples or DEFAULT_NUM_SAMPLES, len(grid))
        if self.slopes == "score" and self.params.truncates:
            yield "`slopes: score` holds only for untruncated sampling. Remove each key that cuts off unlikely tokens."
        yield from self.independence_problems() if self.stratifies else ()
        yield from Statistics(self.reshape is not False, self.reshape_top_k).problems()
        if self.reshape and not any(self.temperatures or [1]):
            yield "`reshape` needs a temperature above 0."
        if self.rating_column and (not self.samples_file or self.reshape is False):
            yield "`rating_column` needs a `samples_file`, and `reshape` left on."

    def _server_problems(self) -> Iterator[str]:
        if not re.match(r"https?://[^/\s\[]|https?://\[.+\]", self.server_url or ""):
            yield "`server_url` must look like http://localhost:8000/v1."
        if self.server_concurrency not in range(1, MOST_CONCURRENCY + 1):
            yield f"`server_concurrency` must be from 1 to {MOST_CONCURRENCY}; got {self.server_concurrency}."
        yield from (f"`{name}` has no effect with `server_url`." for name in self._changed(*_FOR_LOADING, "batch_size"))
        yield from (
            f"`{name}` needs the weights, which a server does not send." for name in self._changed(*_FOR_VARIANTS)
        )
        for name, asked in [("reshape", self.reshape), ("slopes: score", self.slopes == "score"), ("turn", self.turn)]:
            if asked:
                yield f"`{name}` is unavailable with `server_url`: it needs the logits, which a server does not send."
        yield from missing_extra("`server_url`", "openai", "server")

    def _source_problems(self) -> Iterator[str]:
        if self.server_url and not self.samples_file:
            yield from self._server_problems()
        if self.samples_file:
            reads_texts = self.model_name_or_path and self.reshape is not False
            for_model = () if reads_texts else ("model_name_or_path", "prompt_format", *_FOR_LOADING)
            unused = self._changed(*_FOR_SAMPLING, *for_model)
            yield from (f"`{name}` has no effect with `samples_file`." for name in unused)
        elif not self.model_name_or_path:
            yield "Set `model_name_or_path`, or `samples_file` to score samples made elsewhere."
        elif not (self.eval_file or self.dataset_name):
            yield "Set `eval_file` or `dataset_name` for the prompts."
