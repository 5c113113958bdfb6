"""On a release that the tests have not run on, showing that a trainer really trains our loss."""

import os
import subprocess
import sys
from functools import cache

from trl_coverage.core.ranks import on_first_rank
from trl_coverage.core.versions import in_words, incompatible, untested

# The trial is one process on the CPU, whatever launched this one.
_OF_THE_LAUNCHER = (
    *("ACCELERATE_", "FSDP_", "PARALLELISM_CONFIG_", "TORCHELASTIC_", "MASTER_", "LOCAL_", "WORLD_SIZE", "RANK"),
    *("OMPI_", "PMI_", "MV2_", "MPI_", "SLURM_", "PJRT_"),
)


def prove_on_untested_versions(loss_type: str) -> None:
    """Every rank must call this."""
    if versions := untested():
        on_first_rank(lambda: _prove(loss_type, tuple(versions.items())))


@cache
def _prove(loss_type: str, versions: tuple[tuple[str, str], ...]) -> None:
    """In a process of its own, since accelerate keeps one set-up for each."""
    print(f"trl-coverage has not been tested with {in_words(dict(versions))}. Checking `{loss_type}`...", flush=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OF_THE_LAUNCHER)}
    environment |= {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-P", "-m", "trl_coverage.check.trained_loss", loss_type]
    trial = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    said = (trial.stdout.strip() or trial.stderr.strip() or f"its trial ended with {trial.returncode}").splitlines()[-1]
    if trial.returncode:
        raise incompatible(dict(versions), said)
    print(f"On a small model, {said}.", flush=True)
