"""A trainer's saving and pushing, kept to the files in `output_dir` that a training run wrote."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from trl_coverage.compat.arguments import writing_to
from trl_coverage.compat.trainer_hooks import TrainerHooks, uploading_only
from trl_coverage.core.output_folder import DRAFT_NAME, OutputFolder
from trl_coverage.core.prompt_format import FORMAT_FILE
from trl_coverage.core.run_files import CARD, WEIGHT_FILES
from trl_coverage.core.start_model import START_FILE
from trl_coverage.core.terminal import warn_once

PUSHING_NAME = ".pushing"


class OwnFiles(TrainerHooks):
    @property
    def _output(self) -> OutputFolder:
        return OutputFolder(Path(str(self.args.output_dir)), "training")

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """A folder whose files then move into `output_dir`. No rank waits for another, as one may save alone."""
        output = self._output
        if not self.args.should_save:
            yield output.path / DRAFT_NAME
            return
        with output.locked() if self.accelerator.is_main_process else nullcontext():
            with output.drafting() as draft:
                if output.own(CARD):  # PEFT adds to the card that it finds
                    shutil.copyfile(output.path / CARD, draft / CARD)
                yield draft
                if (draft / CARD).exists() and output.foreign(CARD):
                    warn_once(f"{output.path / CARD} is yours, so it is kept, and no model card is written.")
                    (draft / CARD).unlink()
                weights = {path.relative_to(draft).as_posix() for name in WEIGHT_FILES for path in draft.glob(name)}
            if weights:  # an earlier model's would be loaded in their place
                output.remove(*set(output.own(*WEIGHT_FILES)) - weights)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """As in `Trainer`. In `args.output_dir`, a file of the user's is set aside and not replaced."""
        if output_dir is not None and Path(output_dir).resolve() != self._output.path.resolve():
            return super().save_model(output_dir, _internal_call)
        with self.drafting() as draft:
            super().save_model(str(draft), True)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub(commit_message="Model save", revision=self.args.hub_revision)

    def create_model_card(  # type: ignore[override]  # it follows TRL's, which differs from transformers'
        self, model_name: str | None = None, dataset_name: str | None = None, tags: str | list[str] | None = None
    ) -> None:
        """As in TRL's trainers, unless the README.md in `output_dir` is the user's."""
        if self._output.path.name == DRAFT_NAME:
            return super().create_model_card(model_name, dataset_name, tags)
        with self.drafting() as draft, writing_to(self.args, draft):
            super().create_model_card(model_name, dataset_name, tags)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: object,
    ) -> Any:
        """As in `Trainer`, but of `output_dir` only what the training run wrote is uploaded."""
        with uploading_only(self._output.own):
            return super().push_to_hub(commit_message, blocking, token, revision, private, **kwargs)

    def folder_for_pushing(self, checkpoint: Path) -> Path:
        """Where a checkpoint's model waits for its upload."""
        folder = self._output.path / PUSHING_NAME
        if self.accelerator.is_main_process:
            folder.mkdir(exist_ok=True)
            cards = (self._output.path / name for name in self._output.own(CARD))
            for file in (*cards, *checkpoint.glob(FORMAT_FILE), *checkpoint.glob(START_FILE)):
                shutil.copy(file, folder)
        return folder

    def tidy_after_pushing(self) -> None:
        if self.accelerator.is_main_process:
            shutil.rmtree(self._output.path / PUSHING_NAME, ignore_errors=True)
