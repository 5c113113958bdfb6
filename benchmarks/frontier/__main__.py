"""The experiments behind docs/results.md.

    python -m benchmarks.frontier DATA_FOLDER RUNS_FOLDER [--studies multiplication protoqa ...]

Finished jobs stay in RUNS_FOLDER, so the same command carries on after an interruption. It uses a GPU if there is one.
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path

from .jobs import RESULT, Jobs
from .size import SWITCH

STUDIES = {  # each with the name of its tables and figure
    **dict.fromkeys(("multiplication", "protoqa", "e2e"), "coverage"),
    **{name: name for name in ("stability", "human_pairs", "known_reward")},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes, of one thread each")
    parser.add_argument("--smallest", action="store_true", help="only check that the studies run")
    options = parser.parse_args()
    os.environ[SWITCH] = "1" * options.smallest
    root = options.runs.resolve()

    # Before the threads start: transformers' lazy imports are not safe in several at once.
    studies = {name: import_module(f".{name}", __package__).study for name in options.studies}

    def run(name):
        result = studies[name](jobs, options.data.resolve())
        (root / f"{name}.json").write_text(json.dumps(result))

    with closing(Jobs(root, options.workers)) as jobs, ThreadPoolExecutor(len(STUDIES)) as threads:
        list(threads.map(run, options.studies))
    summarise(root)


def summarise(root):
    """Tables and a figure for each finished study."""
    from trl_coverage.report.plotting import picture

    from . import figures, tables

    parts = []
    for name, kind in STUDIES.items():
        if (root / f"{name}.json").is_file():
            result = json.loads((root / f"{name}.json").read_text())
            jobs = [json.loads(path.read_text()) for path in (root / name).rglob(RESULT)]
            hardware, minutes = sorted({job["hardware"] for job in jobs}), sum(job["seconds"] for job in jobs) / 60
            parts += [f"## {name}", f"{minutes:.0f} minutes of workers' time on {', '.join(hardware)}."]
            parts += getattr(tables, kind)(result)
            if draw := getattr(figures, kind, None):
                (root / f"{name}.png").write_bytes(picture(name, "", partial(draw, result)).png)
    (root / "results.md").write_text("\n\n".join(parts) + "\n", "utf-8")
    print(f"The tables are in {root / 'results.md'}, and the figures beside it.")


if __name__ == "__main__":
    main()
