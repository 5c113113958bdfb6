"""A command's settings: a recipe, overridden by flags, and checked against the command's dataclasses."""

import argparse
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, make_dataclass
from inspect import signature
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args, get_type_hints

from pydantic import JsonValue
from trl import TrlParser

from trl_coverage.errors import SetupError

from .field_types import convert
from .recipe_file import read_recipe
from .unknown_keys import explain

T = TypeVar("T")

# Fields that take more than their annotation admits.
_WIDER_TYPES = {
    "resume_from_checkpoint": bool | str | None,
    "fsdp": bool | str | list[str] | None,
    # These two as in TRL's newer releases.
    "gradient_checkpointing": bool | None,
    "model_revision": str | None,
}
_WITH_LINE_BREAKS = {"stop", "coverage_stop", "prompt_template"}  # which a shell makes hard to type


@dataclass
class Recipe:
    values: dict[str, Any]  # only what the user set
    flags: set[str]  # the keys that came from the command line
    defaults: dict[str, object]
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
        names = signature(kind).parameters
        return kind(**{key: value for key, value in self.values.items() if key in names})


class _Parser(TrlParser):
    """Flags stay the text that was typed, so that they take the same checks as the recipe's values."""

    def __init__(self, kinds: Sequence[type], types: Mapping[str, object]) -> None:
        self.types = types
        first = argparse.ArgumentParser(add_help=False)
        first.add_argument("--config")
        super().__init__([*map(_for_flags, kinds)], parents=[first], allow_abbrev=False, add_help=False)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        key = options.get("dest", names[0].lstrip("-"))
        if bool in get_args(self.types.get(key)) and not {"nargs", "action"} & set(options):
            options |= {"nargs": "?", "const": True}  # TRL's parser wants a value after `--bf16`
        options = {name: each for name, each in options.items() if name not in ("type", "choices")}
        return super().add_argument(*names, **options | {"default": argparse.SUPPRESS})

    def error(self, message: str) -> NoReturn:
        raise SetupError(message)  # argparse would print two hundred options first


def _for_flags(kind: type) -> type:
    """TRL's parser refuses a key that takes a number or a list of them. As a flag it takes a list."""
    hints = get_type_hints(kind)
    wide = [each for each in fields(kind) if len(options := get_args(hints[each.name])) > 2 and str not in options]
    lists = [(each.name, list[str] | None, field(default=None, metadata=each.metadata)) for each in wide]
    return make_dataclass(kind.__name__, lists, bases=(kind,), kw_only=True) if lists else kind


def parse_recipe(
    command: str, kinds: Sequence[type], argv: list[str], keys: Mapping[str, JsonValue] | None = None
) -> Recipe:
    """`keys` stand in for a file. Sets the recipe's `env`.

    Bad keys and values are collected in `problems`, to be reported together.
    """
    by_name = {each.name: each for kind in kinds for each in fields(kind) if each.init}
    types = {name: hint for kind in kinds for name, hint in get_type_hints(kind).items()} | _WIDER_TYPES
    types |= {name: dict | None for name in types if name.endswith("_kwargs")}  # their `str` is only for JSON
    defaults = {
        name: each.default if each.default_factory is MISSING else each.default_factory()
        for name, each in by_name.items()
    }
    namespace, stray = _Parser(kinds, types).parse_known_args(argv)
    flags = {key: _as_in_a_recipe(key, typed) for key, typed in vars(namespace).items() if key != "config"}
    from_file = read_recipe(Path(namespace.config).expanduser()) if namespace.config is not None else dict(keys or {})

    problems = list(_set_environment(from_file.pop("env", None) or {}))
    problems += _stray_problems(stray, by_name, command)
    values = {}
    for key, text in (from_file | flags).items():
        if key not in by_name:
            problems.append(explain(key, by_name, command))
            continue
        try:
            values[key] = convert(text, types[key], by_name[key].metadata.get("choices") or ())
        except ValueError as error:
            problems.append(f"`{key}` {error}")
    return Recipe(values, set(flags), defaults, problems)


def _as_in_a_recipe(key: str, typed: bool | str | list[str]) -> JsonValue:
    if not isinstance(typed, list):
        return str(typed).replace("\\n", "\n") if key in _WITH_LINE_BREAKS else str(typed)
    words = [_as_in_a_recipe(key, word) for word in typed]
    return words[0] if key.endswith(("_file", "top_k", "_p")) and len(words) == 1 else words  # or a mapping, or none


def _stray_problems(words: list[str], known: Collection[str], command: str) -> Iterator[str]:
    if words and not words[0].startswith("-"):
        yield f"{words[0]!r} follows no flag. A recipe is given as `--config RECIPE`."
    for word in words:
        if word.startswith("-"):
            yield explain(word.lstrip("-").split("=")[0].replace("-", "_"), known, command)


def _set_environment(variables: JsonValue) -> Iterator[str]:
    if isinstance(variables, dict):
        os.environ.update({name: str(value or "") for name, value in variables.items()})
    else:
        yield "`env` must be a mapping from variable names to values."
