"""What each run of a comparison was made from, so that a later try reuses only what still holds."""

import hashlib
from collections.abc import Iterator, Sized
from itertools import count, islice
from typing import NamedTuple

from trl_coverage.core.model_version import version_of
from trl_coverage.core.models import saved_adapter
from trl_coverage.core.records import Record, RecordFile
from trl_coverage.core.secrets import public_settings
from trl_coverage.core.storage import Format
from trl_coverage.data.prompts import MOST_STREAMED_ROWS, Prompt, fingerprint
from trl_coverage.errors import SetupError
from trl_coverage.objectives.sft import NOTHING_BRANCHES

from .compare_plan import PlannedRun
from .recipe import Recipe
from .training import Job
from .training_data import coverage_prompts, load_splits
from .training_model import inspect_model

# The beginnings of keys that cannot change a run's weights or checkpoints.
_FREE = ("report_to", "run_name", "project", "log", "disable_tqdm", "output_dir", "overwrite_", "resume_", "hub_")


class TrialInputs(Record):
    training: dict[str, str]  # digests, by what a message calls each
    sampling: str  # of the keys that a search's samples depend on


TRIAL_FILE = RecordFile("trial.json", Format("trl_coverage.trial", 1), TrialInputs)


class VariantInputs(NamedTuple):
    digests: dict[str, str]
    rows: int | None  # None for a stream
    held_out: list[Prompt]  # those that `test_split_size` takes


def variant_inputs(job: Job, recipe: Recipe) -> VariantInputs:
    models, columns, digest = inspect_model(recipe), job.columns(recipe), hashlib.sha256()
    data, held_out = load_splits(recipe, columns)
    rows = len(data) if isinstance(data, Sized) else None
    asked = set[str]()
    for row in islice(data, None if rows else MOST_STREAMED_ROWS):
        digest.update(fingerprint(row).encode())
        if recipe["loss_type"] == "branch_gem":
            asked.add(fingerprint(row.get("prompt")))
    if len(asked) == rows and recipe["completion_only_loss"] is not False:
        raise SetupError(NOTHING_BRANCHES)
    revisions = [recipe["model_revision"], *[None] * len(models)]
    weights = [
        version_of(name, revision, "adapter_config.json" if saved_adapter(name, revision) else "config.json")
        for name, revision in zip(models, revisions, strict=False)
    ]
    is_split = recipe["test_split_size"] is not None and not recipe["coverage_eval_file"]
    prompts = coverage_prompts(recipe, columns, held_out)[""] if is_split else []
    return VariantInputs(
        {"the training data": digest.hexdigest(), "the starting model": fingerprint(weights)}, rows, prompts
    )


def trial_inputs(run: PlannedRun, variant: VariantInputs) -> TrialInputs:
    inspect_model(run.recipe)  # which fills in an adapter's keys
    keys = {name: value for name, value in public_settings(run.recipe.values).items() if not name.startswith(_FREE)}
    digests = {f"`{name}`": fingerprint(value) for name, value in keys.items() if value != run.recipe.defaults[name]}
    sweep = run.sweep
    sampling = [sweep.params, sweep.max_new_tokens, sweep.prompt_format, sweep.dtype, sweep.load_in_4bit]
    return TrialInputs(training=variant.digests | digests, sampling=fingerprint(sampling))


def changes(run: PlannedRun, now: TrialInputs) -> Iterator[str]:
    """A problem for each that makes its earlier training stale. A run that never began has none."""
    earlier = TRIAL_FILE.read(run.trial.run.parent / TRIAL_FILE.name)
    if earlier and run.trial.run.exists() and not run.recipe["overwrite_output_dir"]:
        for name in (
            name for name in earlier.training | now.training if earlier.training.get(name) != now.training.get(name)
        ):
            yield (
                f"{name[0].upper()}{name[1:]} has changed since {run.trial.run.parent.parent} was trained. Choose "
                "another `--output_dir`, or train again with `--overwrite_output_dir`."
            )


def begin(run: PlannedRun, now: TrialInputs) -> None:
    """A search whose samples were drawn in another way is set aside, and made again."""
    folder = run.trial.run.parent
    earlier = TRIAL_FILE.read(folder / TRIAL_FILE.name)
    if earlier and earlier.sampling != now.sampling and run.trial.sweep.exists():
        run.trial.sweep.rename(next(path for n in count(1) if not (path := folder / f"earlier-sweep-{n}").exists()))
    TRIAL_FILE.write(folder, now)
