"""The output folder of a training run: protecting an earlier run, resuming, and recording how this one was made."""

import platform
import shutil
from collections.abc import Iterator
from dataclasses import asdict, is_dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import yaml

from .._trl import swapped
from ..errors import SetupError, refuse
from ..storage import Format, digest_of, write_whole
from ..trainers.checkpoints import STATE_FILE, checkpoints_in, latest_complete, resume_problems, step_of
from ..trainers.safeguards import writing
from .recipe import Recipe

RECIPE_NAME = "resolved_recipe.yaml"
RECORD_NAME, RECORD = "run.json", Format("trl_coverage.run", 1)

_DRAFT = ".saving"
_MODEL_FILES = ("adapter_config.json", "adapter_model.*", "model*.safetensors*")
# Left behind, these would be loaded together with a newer model.
_COMPANION_FILES = ("config.json", "generation_config.json", "chat_template.jinja", "ref", STATE_FILE)
_LENGTHS = ("max_steps", "num_train_epochs")  # a finished run can be made longer
# The beginnings of keys that say how a run is watched, stored or spread over machines.
_FREE_TO_CHANGE = (
    *("save_", "eval_", "do_eval", "log", "report_to", "run_name", "project", "disable_tqdm", "coverage_", "drift_"),
    *("output_dir", "hub_", "push_", "per_device_", "gradient_accumulation_steps", "activation_checkpointing"),
    *("share_prefixes", "ddp_", "local_rank", "dataset_num_proc", "dataloader_num_workers", "dataloader_pin_memory"),
)
_PACKAGES = {"trl-coverage", "trl", "transformers", "peft", "accelerate", "datasets", "tokenizers", "torch", "wandb"}
_EXTRAS = {"deepspeed", "bitsandbytes"}


class RunFolder:
    """Making one refuses a run that would replace earlier work unasked. It changes nothing yet."""

    def __init__(self, recipe: Recipe, needed_models: list[str]) -> None:
        self.recipe, self.path = recipe, Path(recipe["output_dir"] or "trainer_output").expanduser()
        folder, resume = self.path, recipe["resume_from_checkpoint"]
        if folder.exists() and not folder.is_dir():
            raise SetupError(f"`output_dir`: {folder} is a file.")
        for model in map(Path, needed_models):
            if folder.resolve() in (model.resolve(), *_checkpoint_parent(model.resolve())):
                raise SetupError(f"`output_dir` holds {model}, a model that this run needs. Choose another folder.")
        self.checkpoint = latest_complete(folder) if resume is True else Path(resume).expanduser() if resume else None
        if self.checkpoint:
            self._check_checkpoint(self.checkpoint, is_adapter=recipe["use_peft"] or len(needed_models) > 1)

        record = (RECORD.read(folder / RECORD_NAME) if resume else None) or {}
        own_checkpoint = self.checkpoint is not None and self.checkpoint.resolve().parent == folder.resolve()
        self.continues = own_checkpoint or (resume is True and record.get("finished") is False)
        self.wandb_id = record.get("wandb_id") if own_checkpoint else None
        self._data_digest = recipe["train_file"] and digest_of(Path(recipe["train_file"]).expanduser())
        self._replaced = self._in_the_way()
        if self._replaced and not recipe["overwrite_output_dir"]:
            held = f"a later checkpoint, {self._replaced[-1].name}" if self.continues else "a model or checkpoints"
            hint = "" if resume is True else "continue with `--resume_from_checkpoint true`, "
            raise SetupError(
                f"{folder} already holds {held}. Choose another `output_dir`, {hint}or replace what is there with "
                "`--overwrite_output_dir`."
            )
        if own_checkpoint and not recipe["overwrite_output_dir"]:
            refuse([*self._changes()] or self._edits(record))

    def begin(self) -> None:
        """On one rank, once all have looked at the folder as it was."""
        companions = self._matching(_COMPANION_FILES) if self._replaced and not self.continues else []
        for path in [*self._replaced, *companions, *self._matching((_DRAFT,))]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        write_whole(self.path / RECIPE_NAME, yaml.safe_dump(self._resolved(), allow_unicode=True))
        if not self._matching(_MODEL_FILES):  # a finished model stays on record as one until it is replaced
            self._write_record(finished=False)

    def save(self, trainer: Any, dataset_name: str | None) -> None:
        """On every rank. The model is written beside the folder's files, and replaces them only once it is whole."""
        draft, name = self.path / _DRAFT, self.path.name
        with writing(self.path), swapped(trainer.args, push_to_hub=False, output_dir=str(draft)):
            draft.mkdir(parents=True, exist_ok=True)
            with swapped(trainer, hub_model_id=trainer.hub_model_id or name):  # or the card's example loads "None"
                trainer.create_model_card(model_name=name, dataset_name=dataset_name)
            trainer.save_state()
            trainer.save_model()
            trainer.accelerator.wait_for_everyone()
            if trainer.args.should_save:
                for file in sorted(path for path in draft.rglob("*") if path.is_file()):
                    (target := self.path / file.relative_to(draft)).parent.mkdir(parents=True, exist_ok=True)
                    file.replace(target)
                shutil.rmtree(draft)
                self._write_record(finished=True)
        trainer.accelerator.wait_for_everyone()

    def _resolved(self) -> dict[str, Any]:
        values = {key: _plain(self.recipe[key]) for key in sorted(self.recipe.defaults)}
        return values | {"resume_from_checkpoint": None, "overwrite_output_dir": False}

    def _changes(self) -> Iterator[str]:
        """A checkpoint's weights were trained with its recipe, and its optimizer would ignore a new one."""
        path, finished = self.path / RECIPE_NAME, bool(self._matching(_MODEL_FILES))
        before = (yaml.safe_load(path.read_bytes()) if path.is_file() else None) or {}
        for key, value in self._resolved().items():
            was = before.get(key, value)
            if (
                (finished and value < was)
                if key in _LENGTHS
                else (value != was and not key.startswith(_FREE_TO_CHANGE))
            ):
                yield (
                    f"`{key}` was {was!r} in the run being resumed, and is {value!r}. Put it back, or start a new run "
                    "from its weights in another `output_dir`."
                )

    def _edits(self, record: dict[str, Any]) -> Iterator[str]:
        if record and record["train_file_sha256"] != self._data_digest:
            yield (
                f"{self.recipe['train_file']} has changed since the run being resumed began, so other rows would be "
                "skipped and trained on. Put it back, or start a new run from the weights in another `output_dir`."
            )

    def _write_record(self, finished: bool) -> None:
        versions = {each.name: each.version for each in distributions() if each.name in _PACKAGES | _EXTRAS}
        record: dict[str, Any] = {"python": platform.python_version(), "packages": dict(sorted(versions.items()))}
        record |= {"train_file_sha256": self._data_digest, "wandb_id": self.wandb_id, "finished": finished}
        RECORD.write(self.path / RECORD_NAME, record)

    def _check_checkpoint(self, checkpoint: Path, is_adapter: bool) -> None:
        refuse(resume_problems(checkpoint, bool(self.recipe.values.get("sync_ref_model"))))
        if (checkpoint / "config.json").is_file() and self.recipe["use_peft"]:
            raise SetupError(f"{checkpoint} is of a full fine-tuning, and cannot resume with `use_peft`.")
        if (checkpoint / "adapter_config.json").is_file() and not is_adapter:
            raise SetupError(f"{checkpoint} is of an adapter, and needs `use_peft` to resume.")

    def _in_the_way(self) -> list[Path]:
        if not self.continues:
            return [*self._matching(_MODEL_FILES), *checkpoints_in(self.path)]
        step = (self.checkpoint and step_of(self.checkpoint)) or 0
        return [path for path in checkpoints_in(self.path) if (step_of(path) or 0) > step]

    def _matching(self, patterns: tuple[str, ...]) -> list[Path]:
        return [path for pattern in patterns for path in self.path.glob(pattern)]


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _checkpoint_parent(path: Path) -> list[Path]:
    return [path.parent] if path.name.startswith("checkpoint-") else []
