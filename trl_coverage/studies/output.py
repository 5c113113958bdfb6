"""A study's output folder. A finished result is deleted only on request."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from accelerate import PartialState

from ..errors import SetupError, as_setup_error
from ..reporting.results import STUDY_FILE, SWEEP_FILE
from ..storage import Format, replacing
from .config import StudyConfig

# Each kind of result, with the files that only make sense beside it.
_RESULTS = {SWEEP_FILE: ("generation_config.json",), STUDY_FILE: ("calibration.json",)}
EARLIER = "earlier"


def prepare_folder(config: StudyConfig, result_file: str, ranks: PartialState) -> None:
    folder = config.folder
    with as_setup_error():
        folder.mkdir(parents=True, exist_ok=True)
    for other in (*_RESULTS, "trainer_state.json", "run.json"):
        if other != result_file and (folder / other).exists():
            raise SetupError(f"{folder} holds another kind of run ({other}). Choose another `output_dir`.")
    if config.overwrite_output_dir and ranks.is_main_process:
        (folder / result_file).unlink(missing_ok=True)


@contextmanager
def replacing_result(folder: Path, result_file: str, form: Format, result: Mapping[str, Any]) -> Iterator[None]:
    """Keep a finished result that differs, let the block write the companions, and write the result last."""
    earlier = form.read(folder / result_file)
    if earlier is not None and earlier != json.loads(json.dumps(form.stamped(result))):
        kept = next(path for n in count(1) if not (path := folder / EARLIER / str(n) / result_file).exists()).parent
        for name in (*_RESULTS[result_file], result_file):
            if (folder / name).exists():
                with (folder / name).open("rb") as old, replacing(kept / name) as copy:
                    shutil.copyfileobj(old, copy)
        print(f"{folder} held another result, which is kept in {kept}.", flush=True)
        (folder / result_file).unlink()  # or a kill would leave it beside the new companions
    yield
    form.write(folder / result_file, result)
