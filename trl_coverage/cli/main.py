"""Choosing the command. Nothing heavy is imported until one is chosen."""

import argparse
import sys
from importlib import import_module

from ..errors import SetupError, TrainingError, is_disk_full
from ..terminal import printable

COMMANDS = {
    "sft": "Fine-tune with a coverage objective",
    "dpo": "Train on preferences with Cal-DPO, and watch for reward drift",
    "sweep": "Measure precision and recall over temperatures, and recommend one",
    "calibrate": "Fit the temperature at which a model's confidence in its answers can be trusted",
    "report": "Compare sweeps, calibrations and training runs, in the terminal and as a page",
    "demo": "Train, sweep and compare three objectives on a small built-in task",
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
        import_module(f".{command}", __package__).run(argv[1:])
    except (SetupError, TrainingError) as error:
        print(f"trl-coverage {command}: error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, SetupError) else 1
    except OSError as error:
        if not is_disk_full(error):
            raise
        advice = "What was finished is intact. Make room, and run the same command to carry on."
        print(f"trl-coverage {command}: error: {error.strerror}. {advice}", file=sys.stderr)
        return 1
    return 0
