"""Every key of a command, known without importing anything heavy: for its help, and to refuse a mistyped one at once.

Ours are in `keys.json`, which `make reference` writes from the config classes. A test holds it to them.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trl_coverage.compat.declared_keys import declared_keys
from trl_coverage.errors import refuse

from .commands import COMMANDS
from .recipe_file import read_recipe
from .unknown_keys import explain

KEYS_FILE = Path(__file__).with_name("keys.json")
_FLAG = re.compile(r"--([a-zA-Z][\w-]*)(=.*)?", re.DOTALL)


class Key(NamedTuple):
    name: str
    default: str  # empty where it is unset
    help: str
    takes: str = ""


def our_keys(command: str) -> dict[str, Key]:
    return {name: Key(name, **each) for name, each in json.loads(KEYS_FILE.read_bytes())[command].items()}


def stock_keys(command: str) -> dict[str, Key]:
    """Those of the installed release. Raises `LookupError` where its source cannot be followed."""
    declared = (item for kind in COMMANDS[command].stock_classes for item in declared_keys("trl", kind).items())
    return {name: Key(name, default * (default != "None"), meaning) for name, (default, meaning) in declared}


def keys_named(argv: Sequence[str]) -> Iterator[str]:
    """By these flags, and by the recipe that they give."""
    for word, following in zip(argv, [*argv[1:], "--"], strict=False):
        if not (flag := _FLAG.fullmatch(word)):
            continue
        if flag[1] != "config":
            yield flag[1].replace("-", "_")
        elif flag[2] or not following.startswith("--"):
            recipe = Path(flag[2][1:] if flag[2] else following).expanduser()
            if recipe.is_file():  # a pipe can be read only once
                yield from (name for name in read_recipe(recipe) if name != "env")


def refuse_unknown(names: Iterable[str], command: str, keys_of: Sequence[str], others: Sequence[str] = ()) -> None:
    """Any that are no key of the commands `keys_of`, nor among `others`. What passes is still checked in full."""
    try:
        known = {*others, *(name for each in keys_of for name in our_keys(each) | stock_keys(each))}
    except LookupError:
        return
    unknown = (name for name in dict.fromkeys(names) if known.isdisjoint([name, name.removeprefix("no_")]))
    refuse(explain(name, known, command) for name in unknown)
