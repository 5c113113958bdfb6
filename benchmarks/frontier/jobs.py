"""Running jobs in worker processes, each at most once."""

import argparse
import contextlib
import json
import multiprocessing
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .size import SWITCH

RESULT = "result.json"


class Jobs:
    """A job is a function of its own folder and of plain settings. What it returns is kept beside those settings."""

    def __init__(self, root, workers):
        self.root = Path(root)
        os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
        self._pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))

    def path(self, name):
        return str(self.root / name)

    def run(self, name, function, **settings):
        return self.run_all({name: (function, settings)})[name]

    def run_all(self, jobs):
        """From name to (function, settings), to name to result. New settings redo a job; new code does not."""
        results, running = {}, {}
        for name, (function, settings) in jobs.items():
            folder, key = self.root / name, self._key(settings)
            stored = json.loads((folder / RESULT).read_text()) if (folder / RESULT).is_file() else {}
            if stored.get("settings") == key:
                results[name] = stored["result"]
            else:
                running[name] = self._pool.submit(_work, function, folder, settings, key)
        for name, future in running.items():
            results[name], seconds = future.result()
            print(f"{name}: {seconds:.0f} s", flush=True)
        return {name: results[name] for name in jobs}

    def close(self):
        self._pool.shutdown(cancel_futures=True)

    def _key(self, settings):
        """Without the root, so that the folder can move."""
        return json.loads(json.dumps(settings).replace(json.dumps(str(self.root))[1:-1], "."))


def _work(function, folder, settings, key):
    import torch

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    start = time.perf_counter()
    with open(folder / "log.txt", "w") as log, contextlib.redirect_stdout(log):
        result = json.loads(json.dumps(function(folder, **settings)))
    seconds = time.perf_counter() - start
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    unfinished = folder / f"{RESULT}.part"
    unfinished.write_text(json.dumps({"settings": key, "result": result, "seconds": seconds, "hardware": hardware}))
    unfinished.replace(folder / RESULT)
    return result, seconds


def command_line(study, description, **flags):
    """Calls `study(jobs, options)`. Each of `flags` maps a further flag's name to its settings."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data")
    parser.add_argument("output")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--smallest", action="store_true", help="Run every kind of job, and measure nothing.")
    for name, settings in flags.items():
        parser.add_argument(f"--{name}", **settings)
    options = parser.parse_args()
    os.environ.update({SWITCH: "1"} if options.smallest else {})
    with contextlib.closing(Jobs(options.output, options.workers)) as jobs:
        study(jobs, options)


def print_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join(f"| {' | '.join(f'{x:.2f}' if isinstance(x, float) else str(x) for x in row)} |" for row in lines))
    print()
