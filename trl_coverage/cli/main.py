"""Choosing the command. Nothing heavy is imported until one is chosen."""

import argparse
import errno
import sys

from trl_coverage.core.secrets import redacted
from trl_coverage.core.signals import raising_on_signals
from trl_coverage.core.terminal import printable
from trl_coverage.core.versions import import_ours
from trl_coverage.errors import Interrupted, SetupError, TrainingError, is_disk_full

from .catalogue import keys_named, refuse_unknown
from .commands import COMMANDS
from .help import HELP_FLAGS, recipe_help


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="trl-coverage",
        description="See, prevent and cure the loss of variety that fine-tuning causes.",
        epilog="`trl-coverage COMMAND --help` gives a command's main keys and an example.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, each in COMMANDS.items():
        commands.add_parser(name, help=each.purpose)
    command, words = parser.parse_args(argv[:1] or ["--help"]).command, argv[1:]
    takes_recipe = bool(COMMANDS[command].main_keys)
    if takes_recipe and (not words or set(HELP_FLAGS) & set(words)):
        print(recipe_help(command, words))
        parser.exit(0 if words else 2)
    try:
        with raising_on_signals():
            if takes_recipe:
                refuse_unknown(keys_named(words), command, [command])
            import_ours(f".{command}", __package__).run(words)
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
