"""The experiments behind docs/explanation/results.md. Most are recipes for `trl-coverage compare`, in `recipes/`.

    python -m benchmarks.frontier DATA_FOLDER RUNS_FOLDER [--studies one_answer preferences ...]

Finished jobs stay in RUNS_FOLDER, so the same command carries on after an interruption. It uses a GPU if there is one.
The paths in the recipes start from RUNS_FOLDER.
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path

from .jobs import Jobs
from .size import SWITCH

STUDIES = ("one_answer", "several_answers", "preferences", "multiplication", "stability", "known_reward")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes, of one thread each")
    parser.add_argument("--smallest", action="store_true", help="only check that the studies run")
    options = parser.parse_args()
    os.environ[SWITCH] = "1" * options.smallest
    data, root = options.data.resolve(), options.runs.resolve()

    # Before the threads start: transformers' lazy imports are not safe in several at once.
    studies = {name: import_module(f".{name}", __package__).study for name in options.studies}
    from .data import DATA

    def run(name):
        (root / f"{name}.json").write_text(json.dumps(studies[name](jobs, data)))

    root.mkdir(parents=True, exist_ok=True)
    os.chdir(root)
    with closing(Jobs(root, options.workers)) as jobs, ThreadPoolExecutor(len(STUDIES)) as threads:
        jobs.run_all({f"data/{name}": (cut, {"data": str(data)}) for name, cut in DATA.items()})
        list(threads.map(run, options.studies))
    summarise(root)


def summarise(root):
    """Tables, and any figure, for each finished study."""
    from trl_coverage.report.plotting import picture

    from . import figures, tables

    parts = []
    for name in STUDIES:
        if (root / f"{name}.json").is_file():
            result = json.loads((root / f"{name}.json").read_text())
            parts += [f"## {name}", *getattr(tables, name)(result)]
            if draw := getattr(figures, name, None):
                (root / f"{name}.png").write_bytes(picture(name, "", partial(draw, result)).png)
    (root / "results.md").write_text("\n\n".join(parts) + "\n", "utf-8")
    print(f"The tables are in {root / 'results.md'}, and the figures beside it.")


if __name__ == "__main__":
    main()
