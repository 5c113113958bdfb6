"""Choosing the command. Nothing heavy is imported until one is chosen."""

import argparse
import errno
import sys

from trl_coverage.core.secrets import redacted
from trl_coverage.core.signals import raising_on_signals
from trl_coverage.core.terminal import printable
from trl_coverage.core.versions import import_ours
from trl_coverage.errors import Interrupted, SetupError, TrainingError, is_disk_full

COMMANDS = {
    "sft": "Fine-tune with a coverage objective",
    "dpo": "Train on preferences with Cal-DPO, and watch for reward drift",
    "sweep": "Measure precision and recall over temperatures, or search for a cure",
    "export": "Write a sweep's recommended model, or a run's own, merged and ready to serve",
    "compare": "Train a recipe's variants over several seeds, and say which is better",
    "calibrate": "Fit the temperature at which a model's confidence in its answers can be trusted",
    "report": "Compare sweeps, calibrations and training runs, in the terminal and as a page",
    "demo": "Train, sweep and compare three objectives on a small built-in task",
    "check": "Check a GPU's gradients, samples and speed, with no download",
    "recipes": "List the bundled recipes and launch configs, or copy them out",
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="trl-coverage", description="Train language models for coverage, with TRL.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(argv[:1]).command
    try:
        with raising_on_signals():
            import_ours(f".{command}", __package__).run(argv[1:])
    except Interrupted as stop:
        if stop.checkpoint is None:  # else the trainer has said it
            print(f"trl-coverage {command}: {stop} What was finished is intact.", file=sys.stderr)
        return 128 + stop.number
    except (SetupError, TrainingError) as error:
        return _fail(command, str(error), 2 if isinstance(error, SetupError) else 1)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return _fail(command, str(error), 2)
        if not is_disk_full(error):
            raise
        advice = "What was finished is intact. Make room, and run the same command to carry on."
        return _fail(command, f"{error.strerror}. {advice}", 1)
    return 0


def _fail(command: str, message: str, status: int) -> int:
    print(f"trl-coverage {command}: error: {printable(redacted(message))}", file=sys.stderr)
    return status
