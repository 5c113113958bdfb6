"""The help of the commands."""

import argparse
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from .catalogue import Key, our_keys, stock_keys
from .commands import COMMANDS, USUAL_STOCK_KEYS

HELP_FLAGS = ("-h", "--help")
EVERY_KEY = "all"
_COLUMN, _WIDEST = 26, 110


def parser_for(command: str, more: str = "") -> argparse.ArgumentParser:
    """For a command whose flags are few."""
    purpose, example = COMMANDS[command][:2]
    return argparse.ArgumentParser(
        prog=f"trl-coverage {command}",
        description=_wrapped(f"{purpose}. {more}"),
        epilog=_example(command) if example else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=command != "compare",  # whose other flags are keys
    )


def recipe_help(command: str, argv: Sequence[str]) -> str:
    """Short, unless a word follows `--help`: then every key that has it in its name, or `all` of them."""
    following = next((after for word, after in pairwise(argv) if word in HELP_FLAGS), "-")
    return "\n".join(_short(command) if following.startswith("-") else _matching(command, following))


def _short(command: str) -> Iterator[str]:
    about, ours = COMMANDS[command], our_keys(command)
    yield f"usage: trl-coverage {command} [--config RECIPE] [--KEY VALUE ...]\n"
    yield _wrapped(f"{about.purpose}. Every flag is also a key of a YAML recipe, and flags win.")
    yield f"\n{_example(command)}\n\nmain keys:"
    yield from _entries(ours[name] for name in about.main_keys)
    if about.stock_classes:
        yield f"\nEvery key of `trl {command}` works too, such as:"
        yield _wrapped(" ".join(f"--{name}" for name in USUAL_STOCK_KEYS), "  ", "  ")
    yield "\nmore:"
    yield from _entries([Key("help WORD", "", "The keys whose names have that word.")])
    yield from _entries([Key(f"help {EVERY_KEY}", "", "Every key, ours first.")])


def _matching(command: str, word: str) -> Iterator[str]:
    ours, stock = our_keys(command), dict[str, Key]()
    with suppress(LookupError):
        stock = {name: key for name, key in stock_keys(command).items() if name not in ours}
    part, found = "" if word == EVERY_KEY else word.lower().replace("-", "_"), False
    for title, keys in {"our keys:": ours, "keys of TRL and transformers:": stock}.items():
        if matches := [key for name, key in keys.items() if part in name]:
            yield "\n" * found + title
            yield from _entries(matches)
            found = True
    if not found:
        yield f"No key of `{command}` has {word!r} in its name. `--help {EVERY_KEY}` lists them all."


def _entries(keys: Iterable[Key]) -> Iterator[str]:
    for name, default, meaning, _ in keys:
        flag, text = f"  --{name}  ", meaning + f" Default: {default}." * (default not in ("", "false", "False"))
        if len(flag) > _COLUMN:
            yield flag.rstrip()
        yield _wrapped(text, ("" if len(flag) > _COLUMN else flag).ljust(_COLUMN), " " * _COLUMN) or flag.rstrip()


def _example(command: str) -> str:
    """Broken before a flag, so that it can be pasted."""
    first, *flags = f"trl-coverage {command} {COMMANDS[command].example}".split(" --")
    lines = [f"  {first}"]
    for flag in flags:
        if len(lines[-1]) + len(flag) + 5 > _width():
            lines.append("   ")
        lines[-1] += f" --{flag}"
    return "example:\n" + " \\\n".join(lines)


def _wrapped(text: str, first: str = "", later: str = "") -> str:
    return textwrap.fill(text, _width(), initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def _width() -> int:
    return min(max(shutil.get_terminal_size().columns, 60), _WIDEST)
