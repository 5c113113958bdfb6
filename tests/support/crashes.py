"""Killing a command at random points, on one rank or two. Each run is forked, so the imports are paid for once.

python -m tests.support.crashes PLAN.json
"""

import json
import os
import random
import resource
import signal
import sys
import time
from itertools import count
from pathlib import Path

from benchmarks.speed.serving import free_port
from trl_coverage.cli import calibrate, dpo, sft, sweep  # noqa: F401
from trl_coverage.cli.main import main

# Between two operations on files; in the middle of a write; at any moment; and by a write that fails.
FAULTS = ("between_writes", "mid_write", "any_moment", "full_disk")


def _watch(folder, on_operation):
    """Number this process's changes to `folder`."""
    numbers = count()

    def hook(event, args):
        changes = event in ("os.mkdir", "os.rename", "os.remove") or (event == "open" and args[2] & 3)
        if changes and folder in str(args[0]):
            on_operation(next(numbers))

    sys.addaudithook(hook)


def _rank(command, folder, fault):
    kind, at, size = fault or (None, None, None)
    seen = [0]

    def on_operation(number):
        seen[0] = number
        if number == at and kind == "between_writes":
            os.kill(os.getpid(), signal.SIGKILL)
        if number == at and kind in ("mid_write", "full_disk"):
            # A write that passes this size is cut there. The signal then kills, unless it is ignored.
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if kind == "mid_write" else signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    _watch(folder, on_operation)
    status = main([*command, "--output_dir", folder])
    if folder == "unbroken":
        Path(f"operations{os.environ.get('RANK', 0)}").write_text(str(seen[0]))
    return status


def launch(command, folder, ranks, fault=None, victim=0, deadline=120.0):
    """The exit status. As under torchrun, a rank that dies takes the others with it."""
    port, running, status = free_port(), set(), 0
    for rank in range(ranks):
        if pid := os.fork():
            running.add(pid)
            continue
        if ranks > 1:
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
            os.environ.update({k: str(v) for k, v in place.items()}, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        code = 99
        try:
            code = _rank(command, folder, fault if rank == victim else None)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            sys.stdout.flush()
            os._exit(code)
    end = time.monotonic() + deadline
    while running:
        for pid in list(running):
            done, code = os.waitpid(pid, os.WNOHANG)
            if done:
                running.remove(pid)
                status = status or os.waitstatus_to_exitcode(code)
        if status or time.monotonic() > end:
            for pid in running:
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    return status


def run(plan):
    """In the plan's folder: `unbroken`, and `trialN` for each chain of faults. Returns each chain's exit statuses."""
    os.chdir(plan["folder"])
    command, ranks, rng = plan["command"], plan["ranks"], random.Random(plan["seed"])
    began = time.monotonic()
    assert launch(command, "unbroken", ranks) == 0
    seconds, operations = time.monotonic() - began, [int(Path(f"operations{n}").read_text()) for n in range(ranks)]
    sizes = [path.stat().st_size for path in Path("unbroken").rglob("*") if path.is_file()]
    chains = []
    for trial in range(plan["trials"]):
        chain = []
        for kind in rng.sample(FAULTS, len(FAULTS)):
            victim = rng.randrange(ranks)
            # Each run goes on from the last, so the faults come early enough for several to strike.
            fault = kind, rng.randrange(operations[victim] // 2 + 1), rng.randrange(rng.choice(sizes) + 1)
            deadline = rng.uniform(0, seconds) if kind == "any_moment" else 120
            chain.append([kind, launch(command, f"trial{trial}", ranks, fault, victim, deadline)])
        chains.append([*chain, ["none", launch(command, f"trial{trial}", ranks)]])
    return chains


if __name__ == "__main__":
    for each in json.loads(Path(sys.argv[1]).read_text()):
        Path(each["folder"], "chains.json").write_text(json.dumps(run(each)))
