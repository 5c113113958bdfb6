"""The output folder of a training run: protecting an earlier run, resuming, and recording how this one was made."""

import platform
from importlib.metadata import distributions
from pathlib import Path
from typing import TypeAlias

import yaml
from pydantic import Field, TypeAdapter
from transformers import TrainerCallback, TrainingArguments

from trl_coverage.compat.stock_trainer import save_with_card
from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.records import Record, RecordFile
from trl_coverage.core.run_files import CARD, MODEL_FILES, RECORD_NAME, WEIGHT_FILES, checkpoints_in, number_of
from trl_coverage.core.secrets import public_settings
from trl_coverage.core.start_model import RECIPE_NAME
from trl_coverage.core.storage import Format, digest_of, write_whole
from trl_coverage.errors import SetupError, refuse
from trl_coverage.training.common.checkpoints import (
    latest_complete,
    own_checkpoints,
    remove_checkpoints,
    resume_problems,
    step_of,
)
from trl_coverage.training.common.resuming import ADVICE, changed
from trl_coverage.training.common.safeguards import writing
from trl_coverage.training.dpo.trainer import CalDPOTrainer
from trl_coverage.training.sft.trainer import CoverageSFTTrainer

from .recipe import Recipe

OurTrainer: TypeAlias = CoverageSFTTrainer | CalDPOTrainer
_LENGTHS = ("max_steps", "num_train_epochs")  # a finished run can be made longer
_LAYOUT = ("per_device_train_batch_size", "gradient_accumulation_steps")  # the trainer judges these
# The beginnings of keys that say how a run is watched, stored or spread over machines.
_FREE_TO_CHANGE = (
    *("save_", "eval_", "do_eval", "log", "report_to", "run_name", "project", "disable_tqdm", "coverage_", "drift_"),
    *("output_dir", "hub_", "push_", "per_device_eval_", "activation_checkpointing", "enable_jit_checkpoint"),
    *("share_prefixes", "ddp_", "local_rank", "dataset_num_proc", "dataloader_num_workers", "dataloader_pin_memory"),
    "ignore_data_skip",  # the trainer refuses it where it matters
)
_PACKAGES = {"trl-coverage", "trl", "transformers", "peft", "accelerate", "datasets", "tokenizers", "torch", "wandb"}
_EXTRAS = {"deepspeed", "bitsandbytes"}


class Resume(Record):
    """Up to this step, the run had other values for some keys than its recipe has now."""

    step: int
    earlier: dict[str, float]


class RunRecord(Record):
    """The contents of `run.json`. The defaults stand for what an older one lacks."""

    python: str = ""
    packages: dict[str, str] = Field(default_factory=dict)
    train_file_sha256: str | None = None
    wandb_id: str | None = None
    finished: bool = True
    split_by_row: bool = True  # `test_split_size` held out rows, and not whole prompts
    extends_a_model: bool = False  # the folder's model and recipe are still those of the finished, shorter run
    resumes: list[Resume] = Field(default_factory=list)


RUN_FILE = RecordFile(RECORD_NAME, Format("trl_coverage.run", 1), RunRecord)


def output_of(recipe: Recipe) -> OutputFolder:
    path = Path(recipe["output_dir"] or "trainer_output").expanduser()
    if path.is_file():
        raise SetupError(f"`output_dir`: {path} is a file.")
    return OutputFolder(path, "training")


class RunFolder(TrainerCallback):
    """Making one refuses a run that would replace earlier work unasked. Nothing changes until training begins."""

    def __init__(self, recipe: Recipe, needed_models: list[str]) -> None:
        self.recipe, self.output = recipe, output_of(recipe)
        self.path, resume = self.output.path, recipe["resume_from_checkpoint"]
        for model in map(Path, needed_models):
            if self.path.resolve() in (model.resolve(), *_run_around(model.resolve())):
                raise SetupError(f"`output_dir` holds {model}, a model that this run needs. Choose another folder.")
        self.checkpoint = (
            latest_complete(self.path) if resume is True else Path(resume).expanduser() if resume else None
        )
        if self.checkpoint:
            self._check_checkpoint(self.checkpoint, is_adapter=recipe["use_peft"] or len(needed_models) > 1)

        source = self.checkpoint.resolve().parent if self.checkpoint else self.path
        earlier = (RUN_FILE.read(source / RECORD_NAME) if resume else None) or RunRecord(split_by_row=False)
        self._in_place = self.checkpoint is not None and source == self.path.resolve()
        self._step = (self.checkpoint and step_of(self.checkpoint)) or 0
        has_weights = bool(self.output.own(*WEIGHT_FILES))
        has_model = has_weights and (earlier.finished or earlier.extends_a_model)
        starts_over = resume is True and not earlier.finished and not has_model
        self._refuse_replacing(has_weights and not self._in_place and not starts_over, starts_over)

        self.record = RunRecord(
            train_file_sha256=self._file_digest(),
            wandb_id=earlier.wandb_id if self._in_place else None,
            finished=False,
            split_by_row=self.checkpoint is not None and earlier.split_by_row,
            extends_a_model=self._in_place and has_model and not self._complete_ones_replaced(),
            resumes=earlier.resumes if self.checkpoint else [],
        )
        if self.checkpoint:
            self._compare_with(source / RECIPE_NAME, earlier)

    def on_train_begin(self, args: TrainingArguments, *_: object, **__: object) -> None:
        """By now the trainer has made its own checks. The old weights go before the new recipe comes."""
        if args.should_save:
            self._write_record()
            remove_checkpoints(self.output, self._replaced())
            if not self.record.extends_a_model:
                kept = (RECORD_NAME, RECIPE_NAME, "checkpoint-")
                self.output.remove(*(name for name in self.output.own() if not name.startswith(kept)))
                self.output.write(RECIPE_NAME, self._recipe_text())

    def save(self, trainer: OurTrainer, dataset_name: str | None) -> None:
        """On every rank. The model and its recipe replace the folder's files only once they are whole."""
        with writing(self.path):
            with trainer.drafting() as draft:
                save_with_card(trainer, draft, self.path.resolve().name, dataset_name)
                trainer.accelerator.wait_for_everyone()
                if trainer.args.should_save:
                    write_whole(draft / RECIPE_NAME, self._recipe_text())
            if trainer.args.should_save:
                self.record.finished, self.record.extends_a_model = True, False
                self._write_record()
        trainer.accelerator.wait_for_everyone()

    def _replaced(self) -> list[Path]:
        return [path for path in own_checkpoints(self.output) if not self._in_place or number_of(path) > self._step]

    def _complete_ones_replaced(self) -> list[Path]:
        return [path for path in self._replaced() if step_of(path) is not None]

    def _refuse_replacing(self, replaces_weights: bool, starts_over: bool) -> None:
        checkpoints = self._complete_ones_replaced() if self._in_place or starts_over else self._replaced()
        if (replaces_weights or checkpoints) and not self.recipe["overwrite_output_dir"]:
            held = f"a later checkpoint, {checkpoints[-1].name}" if self._in_place else "a model or checkpoints"
            hint = "" if self.recipe["resume_from_checkpoint"] else "continue with `--resume_from_checkpoint true`, "
            raise SetupError(
                f"{self.path} already holds {held}. Choose another `output_dir`, {hint}or replace what is there with "
                "`--overwrite_output_dir`."
            )
        later = [each.name for each in checkpoints_in(self.path) if not self._in_place or number_of(each) > self._step]
        template = self.recipe.values.get("chat_template_path")
        self.output.refuse_clashes(
            CARD, RECIPE_NAME, RECORD_NAME, *MODEL_FILES, *later, inputs=filter(None, [template])
        )

    def _compare_with(self, recipe_file: Path, earlier: RunRecord) -> None:
        """A checkpoint's weights were trained with its recipe, and its optimizer would ignore a new one."""
        before = public_settings(yaml.safe_load(recipe_file.read_bytes() if recipe_file.is_file() else "{}"))
        keeps_model, problems, noted = self.record.extends_a_model and not self.recipe["overwrite_output_dir"], [], {}
        for key, now in self._resolved().items():
            if (was := before.get(key, now)) == now or key.startswith(_FREE_TO_CHANGE):
                continue
            if key in _LAYOUT or (key in _LENGTHS and not (keeps_model and now < was)):
                noted[key] = was
            else:
                problems.append(changed(f"`{key}`", was, now))
        refuse(problems)
        # The trainer has no digest of the data of a run that release 0.1.0 began.
        if earlier.split_by_row and earlier.train_file_sha256 not in (None, self.record.train_file_sha256):
            raise SetupError(f"{self.recipe['train_file']} has changed since the run being resumed began. {ADVICE}")
        if noted:
            self.record.resumes.append(Resume(step=self._step, earlier=noted))

    def _file_digest(self) -> str | None:
        name = self.recipe["train_file"]
        return digest_of(path) if isinstance(name, str) and (path := Path(name).expanduser()).is_file() else None

    def _resolved(self) -> dict[str, object]:
        values = TypeAdapter(object).dump_python({key: self.recipe[key] for key in sorted(self.recipe.defaults)})
        return public_settings(values) | {"resume_from_checkpoint": None, "overwrite_output_dir": False}

    def _recipe_text(self) -> str:
        return yaml.safe_dump(self._resolved(), allow_unicode=True)

    def _write_record(self) -> None:
        versions = {each.name: each.version for each in distributions() if each.name in _PACKAGES | _EXTRAS}
        self.record.python, self.record.packages = platform.python_version(), dict(sorted(versions.items()))
        self.output.write(RECORD_NAME, RUN_FILE.text(self.record))

    def _check_checkpoint(self, checkpoint: Path, is_adapter: bool) -> None:
        refuse(resume_problems(checkpoint, bool(self.recipe.values.get("sync_ref_model"))))
        if (checkpoint / "config.json").is_file() and self.recipe["use_peft"]:
            raise SetupError(f"{checkpoint} is of a full fine-tuning, and cannot resume with `use_peft`.")
        if (checkpoint / "adapter_config.json").is_file() and not is_adapter:
            raise SetupError(f"{checkpoint} is of an adapter, and needs `use_peft` to resume.")


def _run_around(model: Path) -> list[Path]:
    return [model.parent] if model.name.startswith("checkpoint-") or model.name == "ref" else []
