"""A command's settings: a recipe, overridden by flags, and checked against the command's dataclasses."""

import argparse
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args, get_type_hints

from trl import TrlParser

from trl_coverage.core.keys import own_fields
from trl_coverage.errors import SetupError

from .field_types import convert
from .recipe_file import read_recipe
from .unknown_keys import explain

T = TypeVar("T")

# Fields that take more than their annotation admits.
_WIDER_TYPES = {"resume_from_checkpoint": bool | str | None, "fsdp": bool | str | list[str] | None}
_WITH_LINE_BREAKS = {"stop", "coverage_stop", "prompt_template"}  # which a shell makes hard to type


@dataclass
class Recipe:
    values: dict[str, Any]  # only what the user set
    flags: set[str]  # the keys that came from the command line
    defaults: dict[str, Any]
    problems: list[str]

    def __getitem__(self, key: str) -> Any:
        return self.values.get(key, self.defaults[key])

    def changed(self, key: str) -> bool:
        return self[key] != self.defaults[key]

    def let_flag_replace(self, sources: Mapping[str, Sequence[str]]) -> None:
        """A flag for one of several sources of data drops the file's other ones, with the keys that only they read."""
        if self.flags & set(sources):
            for source in set(sources) - self.flags:
                for key in {source, *sources[source]} - self.flags:
                    self.values.pop(key, None)

    def build(self, kind: type[T]) -> T:
        names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
        return kind(**{key: value for key, value in self.values.items() if key in names})


class _Parser(TrlParser):
    def error(self, message: str) -> NoReturn:
        raise SetupError(message)  # argparse would print two hundred options first


def parse_recipe(command: str, kinds: Sequence[type], argv: list[str]) -> Recipe:
    """Sets the recipe's `env`. Bad keys and values are collected in `problems`, to be reported together."""
    by_name = {field.name: field for kind in kinds for field in fields(kind) if field.init}
    types = {name: hint for kind in kinds for name, hint in get_type_hints(kind).items()} | _WIDER_TYPES
    defaults = {
        name: field.default if field.default_factory is MISSING else field.default_factory()
        for name, field in by_name.items()
    }
    flags, stray = _parse_flags(command, kinds, types, argv)
    for key in _WITH_LINE_BREAKS & set(flags):
        typed = flags[key]
        flags[key] = typed.replace("\\n", "\n") if isinstance(typed, str) else [t.replace("\\n", "\n") for t in typed]
    # These take one file or several, and one word may also be a mapping.
    flags |= {key: words[0] for key, words in flags.items() if key.endswith("_file") and words[1:] == []}
    from_file = read_recipe(Path(flags.pop("config")).expanduser()) if "config" in flags else {}

    problems = list(_set_environment(from_file.pop("env", None) or {}))
    problems += _stray_problems(stray, by_name, command)
    values = {}
    for key, text in (from_file | flags).items():
        if key not in by_name:
            problems.append(explain(key, by_name, command))
            continue
        try:
            values[key] = convert(text, types[key], by_name[key].metadata.get("choices"))
        except ValueError as error:
            problems.append(f"`{key}` {error}")
    return Recipe(values, set(flags), defaults, problems)


def _parse_flags(
    command: str, kinds: Sequence[type], types: dict[str, Any], argv: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """The flags that were typed, as text, so that they take the same checks as the recipe's values."""
    parser = _Parser(kinds, prog=f"trl-coverage {command}", usage="%(prog)s --config RECIPE [--any_key value ...]")
    parser.allow_abbrev = False
    parser.add_argument("--config", help="A YAML recipe. Every option here is also a key of it; flags win.")
    if {"-h", "--help"} & set(argv):
        _list_ours_first(parser, {"help", "config", *(name for kind in kinds for name in own_fields(kind))})
        parser.parse_args(["--help"])
    for action in parser._actions:
        if bool in get_args(types.get(action.dest)) and action.nargs is None:
            action.nargs, action.const = "?", True  # TRL's parser wants a value after `--bf16`
        action.default, action.type, action.choices = argparse.SUPPRESS, None, None
    namespace, stray = parser.parse_known_args(argv)
    return {key: str(value) if isinstance(value, bool) else value for key, value in vars(namespace).items()}, stray


def _list_ours_first(parser: argparse.ArgumentParser, ours: set[str]) -> None:
    listed, theirs = parser._optionals._group_actions, parser.add_argument_group("options of TRL and transformers")
    theirs._group_actions += [action for action in listed if action.dest not in ours]
    listed[:] = sorted(
        (each for each in listed if each.dest in ours), key=lambda each: each.dest not in ("help", "config")
    )


def _stray_problems(words: list[str], known: Any, command: str) -> Iterator[str]:
    if words and not words[0].startswith("-"):
        yield f"{words[0]!r} follows no flag. A recipe is given as `--config RECIPE`."
    for word in words:
        if word.startswith("-"):
            yield explain(word.lstrip("-").split("=")[0].replace("-", "_"), known, command)


def _set_environment(variables: Any) -> Iterator[str]:
    if isinstance(variables, dict):
        os.environ.update({name: str(value or "") for name, value in variables.items()})
    else:
        yield "`env` must be a mapping from variable names to values."
