"""What to run next, as commands that can be pasted into a shell."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trl_coverage.core.terminal import printable


class Step(NamedTuple):
    purpose: str
    command: str


def command_line(command: str, *paths: str, **keys: object) -> str:
    words = [f"./{path}" if path.startswith("-") else path for path in paths]
    return printable(shlex.join(["trl-coverage", command, *words, *(w for each in keys.items() for w in _flag(*each))]))


def held_out_file(recipe: Mapping[str, Any]) -> str | list[str] | None:
    """Of a training run, if it has one set."""
    files = recipe.get("coverage_eval_file") or recipe.get("eval_file")
    return None if isinstance(files, dict) else files


def sweep_step(model: Path, held_out: str | list[str] | None) -> Step:
    keys = {"model_name_or_path": str(model), "eval_file": held_out or "PROMPTS.jsonl", "output_dir": f"{model}_sweep"}
    return Step("To see whether it lost variety, and choose its temperature", command_line("sweep", **keys))


def steps_in_words(steps: Iterable[Step]) -> str:
    return "\n".join(f"{printable(purpose)}:\n  {printable(command)}" for purpose, command in steps)


def _flag(name: str, value: object) -> Iterator[str]:
    values = value if isinstance(value, list) else [value]
    words = ["null" if each is None else str(each).lower() if isinstance(each, bool) else str(each) for each in values]
    words = [each.replace("\n", "\\n") for each in words]  # as a flag spells a line break
    yield from [f"--{name}={words[0]}"] if len(words) == 1 and words[0].startswith("-") else [f"--{name}", *words]
