"""A study's output folder. A finished result is deleted only on request."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.ranks import held_by_first_rank, on_first_rank
from trl_coverage.core.records import R, RecordFile
from trl_coverage.core.storage import write_whole
from trl_coverage.errors import SetupError

from .config import StudyConfig

# Each marks some run's folder.
RUN_FILES = ("sweep.json", "calibration_study.json", "comparison.json", "trainer_state.json", "run.json")


def study_files(config: StudyConfig) -> OutputFolder:
    return OutputFolder(config.folder, "study")


def refuse_other_runs(folder: Path, result_file: str) -> None:
    if other := next((name for name in RUN_FILES if name != result_file and (folder / name).exists()), None):
        raise SetupError(f"{folder} holds another kind of run ({other}). Choose another `output_dir`.")


@contextmanager
def study_folder(config: StudyConfig, result_file: str, *other_files: str) -> Iterator[None]:
    """Every rank enters this before the study writes those files, and leaves it when all is written."""

    def refuse_clashes() -> None:
        refuse_other_runs(config.folder, result_file)
        study_files(config).refuse_clashes(result_file, *other_files, inputs=config.inputs)

    with held_by_first_rank(study_files(config).locked()):
        on_first_rank(refuse_clashes)
        yield


@contextmanager
def replacing_result(
    output: OutputFolder, overwrite: bool, file: RecordFile[R], result: R, *companions: str
) -> Iterator[None]:
    """Keep a finished result that differs, let the block write its companions, and write the result last."""
    folder = output.path
    earlier = None if overwrite else file.read(folder)
    if earlier is not None and _differs(earlier.as_json(), result.as_json()):
        kept = next(path for n in count(1) if not (path := folder / "earlier" / str(n)).exists())
        for name in (*companions, file.name):
            if (folder / name).exists():
                write_whole(kept / name, (folder / name).read_bytes())
        print(f"{folder} held another result, which is kept in {kept}.", flush=True)
        output.remove(file.name)  # or a kill would leave it beside the new companions
    yield
    output.write(file.name, file.text(result))


def _differs(earlier: dict, now: dict) -> bool:
    """A field that an earlier release did not write is no difference."""
    return any(value != now.get(name) for name, value in earlier.items() if name not in ("notes", "origin"))
