"""A study's output folder. A finished result is deleted only on request."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

from accelerate import PartialState

from ..core.output_folder import OutputFolder
from ..errors import SetupError
from ..ranks import held_by_first_rank, on_first_rank
from ..reporting.results import RUN_FILES, STUDY_FILE, SWEEP_FILE
from ..storage import Format, write_whole
from .config import StudyConfig

FEATURES_FILE = "features.jsonl"
_COMPANION = {SWEEP_FILE: "generation_config.json", STUDY_FILE: "calibration.json"}


def study_files(config: StudyConfig) -> OutputFolder:
    return OutputFolder(config.folder, "study")


@contextmanager
def study_folder(config: StudyConfig, result_file: str, ranks: PartialState) -> Iterator[None]:
    """Every rank enters this before the study writes anything, and leaves it when all is written."""
    with held_by_first_rank(study_files(config).locked()):
        on_first_rank(lambda: _refuse_clashes(config, result_file))
        yield


def _refuse_clashes(config: StudyConfig, result_file: str) -> None:
    folder, samples = config.folder, getattr(config, "samples_file", None)
    if other := next((name for name in RUN_FILES if name != result_file and (folder / name).exists()), None):
        raise SetupError(f"{folder} holds another kind of run ({other}). Choose another `output_dir`.")
    features = [FEATURES_FILE] if samples and config.model_name_or_path else []
    inputs = [
        each
        for source in (samples, config.eval_file)
        for each in (source if isinstance(source, list) else [source])
        if each
    ]
    study_files(config).refuse_clashes(result_file, _COMPANION[result_file], *features, inputs=inputs)


@contextmanager
def replacing_result(config: StudyConfig, result_file: str, form: Format, result: Mapping[str, Any]) -> Iterator[None]:
    """Keep a finished result that differs, let the block write the companions, and write the result last."""
    folder, written = config.folder, json.loads(json.dumps(form.stamped(result)))
    earlier = None if config.overwrite_output_dir else form.read(folder / result_file)
    if earlier is not None and earlier | {"notes": []} != written | {"notes": []}:
        kept = next(path for n in count(1) if not (path := folder / "earlier" / str(n)).exists())
        for name in (_COMPANION[result_file], result_file):
            if (folder / name).exists():
                write_whole(kept / name, (folder / name).read_bytes())
        print(f"{folder} held another result, which is kept in {kept}.", flush=True)
        study_files(config).remove(result_file)  # or a kill would leave it beside the new companion
    yield
    study_files(config).write(result_file, form.text(result))
