"""Functions that judge a sample. All have the signature of a TRL reward function."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Coroutine, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from trl_coverage.data.types import Content
from trl_coverage.errors import SetupError, missing_extra, refuse

from .normalise import is_one_of

Rewards = Sequence[float | None]
Verifier = Callable[..., Rewards | Coroutine[None, None, Rewards]]

# For each folder that we put on the path, the modules that were there already.
_LOADED_BEFORE: dict[Path, set[str]] = {}


def _text(completion: Content) -> str:
    return completion if isinstance(completion, str) else str(completion[-1]["content"])


def exact_match(completions: Sequence[Content], answers: list[list[str]], **_: object) -> Rewards:
    return [float(is_one_of(_text(each), aliases)) for each, aliases in zip(completions, answers, strict=True)]


def math_match(completions: Sequence[Content], answers: list[list[str]], **_: object) -> Rewards:
    """Whether the final answer equals a gold one, by math-verify. None where no gold answer can be parsed."""
    from .maths import is_right, parse_gold  # needs the `math` extra

    parsed = cache(parse_gold)
    golds = [[gold for alias in aliases if (gold := parsed(alias))] for aliases in answers]
    return [float(is_right(_text(each), own)) if own else None for each, own in zip(completions, golds, strict=True)]


BUILT_IN: dict[str, Verifier] = {"exact_match": exact_match, "math": math_match}


def find_verifier(name: str | Verifier) -> Verifier:
    """`exact_match`, `math`, `file.py:function`, `module:function` or `module.function`."""
    if callable(name):
        return name
    if name == "math":
        refuse(missing_extra("The `math` verifier", "math_verify", "math"))
    if name in BUILT_IN:
        return BUILT_IN[name]
    source, _, function = name.rpartition(":" if ":" in name else ".")
    if not source:
        raise SetupError(
            f"`verifier` must be {' or '.join(BUILT_IN)}, or name a function as file.py:name; got {name!r}."
        )
    try:
        verifier = getattr(_import(source), function)
    except Exception as error:  # the user's module may raise anything
        raise SetupError(f"The verifier {name} cannot be loaded: {type(error).__name__}: {error}") from error
    if not callable(verifier):
        raise SetupError(f"The verifier {name} is not a function.")
    return verifier


def _import(source: str) -> ModuleType:
    """A file and the helpers beside it are read anew each time, so that an edit takes effect within one process."""
    if not source.endswith(".py"):
        sys.path += {str(Path.cwd())} - set(sys.path)
        return importlib.import_module(source)
    path = Path(os.path.abspath(os.path.expanduser(source)))
    folder = path.parent
    _forget_helpers()
    if folder in _LOADED_BEFORE or str(folder) not in sys.path:
        # Behind installed packages, and ahead of other verifiers' folders, whose helpers may have the same names.
        _LOADED_BEFORE[folder] = _LOADED_BEFORE.pop(folder, set(sys.modules))
        ours = [str(each) for each in reversed(_LOADED_BEFORE)]
        sys.path[:] = [*(entry for entry in sys.path if entry not in ours), *ours]
    importlib.invalidate_caches()
    module = sys.modules[f"verifier_{path.stem}"] = ModuleType(f"verifier_{path.stem}")
    module.__file__ = str(path)
    # Cached bytecode would hide an edit that keeps a file's size and is made within the second.
    wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = wrote_none
    return module


def _forget_helpers() -> None:
    for folder, before in _LOADED_BEFORE.items():
        for name in sys.modules.keys() - before:
            top, file = name.partition(".")[0], Path(inspect.getattr_static(sys.modules[name], "__file__", None) or "")
            if top not in before and (file == folder / f"{top}.py" or file.is_relative_to(folder / top)):
                del sys.modules[name]
