"""What to run next, as commands that can be pasted into a shell."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from trl_coverage.core.secrets import HIDDEN
from trl_coverage.core.terminal import printable

_CANNOT_BE_TYPED = re.compile(rf"[\x00-\x09\x0b-\x1f]|\\n|{HIDDEN}")


class Step(NamedTuple):
    purpose: str
    command: str


def command_line(command: str, *paths: str, **keys: object) -> str:
    words = [f"./{path}" if path.startswith("-") else path for path in paths]
    return printable(shlex.join(["trl-coverage", command, *words, *(w for each in keys.items() for w in _flag(*each))]))


def can_be_typed(keys: Mapping[str, object]) -> bool:
    """Whether `command_line` gives back exactly these values."""
    lists = [each if isinstance(each, list) else [each] for each in keys.values()]
    texts = [(text, len(own)) for own in lists for text in own if isinstance(text, str)]
    return not any(_CANNOT_BE_TYPED.search(text) or (text.startswith("-") and count > 1) for text, count in texts)


def steps_in_words(steps: Iterable[Step]) -> str:
    return "\n".join(f"{printable(purpose)}:\n  {printable(command)}" for purpose, command in steps)


def _flag(name: str, value: object) -> Iterator[str]:
    values = value if isinstance(value, list) else [value]
    words = ["null" if each is None else str(each).lower() if isinstance(each, bool) else str(each) for each in values]
    words = [each.replace("\n", "\\n") for each in words]  # as a flag spells a line break
    yield from [f"--{name}={words[0]}"] if len(words) == 1 and words[0].startswith("-") else [f"--{name}", *words]
