"""A name for what a verifier does, whatever it is called and wherever its file lies."""

import copyreg
import dis
import hashlib
import importlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

import torch

from trl_coverage.core.storage import digest_of

DEEPEST = 60
_INSTALLED = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_ABOUT_A_CLASS = ("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")


def identity_of(verifier: Callable[..., object]) -> str:
    """A digest of its compiled code, and of the values, helpers and files that the code names.

    Installed packages count by name and version. Comments, layout and the function's own name do not count.
    """
    return _Walk().digest(verifier)


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # holding each value keeps its id from being used again
        self._depth, self._folder = 0, ""

    def digest(self, value: object) -> str:
        if isinstance(value, str | PurePath):
            return self._text(str(value))
        if value is None or isinstance(value, int | float | complex):
            return repr(value)
        if id(value) not in self._seen and self._depth < DEEPEST:
            self._seen[id(value)] = value, "itself"
            self._depth, folder, digest = self._depth + 1, self._folder, hashlib.sha256()
            for part in self._parts(value):
                digest.update(part if isinstance(part, bytes) else f"{self.digest(part)}\n".encode(errors="replace"))
            self._depth, self._folder = self._depth - 1, folder
            self._seen[id(value)] = value, digest.hexdigest()
        return self._seen.get(id(value), (None, "too deep"))[1]

    def _text(self, text: str) -> str:
        with suppress(OSError, ValueError):
            for path in (Path(self._folder, text), Path(text)) if "." in text and len(text) < 1000 else ():
                if path.is_file():
                    return digest_of(path)
        return repr(text.removeprefix(self._folder) if self._folder != "/" else text)

    def _parts(self, value: object) -> Iterator[object]:
        if isinstance(value, bytes):
            yield value
        elif isinstance(value, torch.Tensor):
            yield value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        elif isinstance(value, Set):
            yield "".join(sorted(map(self.digest, value))).encode(errors="replace")
        elif type(value) is dict:
            yield from value.items()
        elif type(value) is list or type(value) is tuple:
            yield from value
        elif isinstance(value, CodeType):
            yield from ((step.opname, step.argval) for step in dis.get_instructions(value) if step.opname != "NOP")
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, partial):
            yield from (value.func, value.args, sorted(value.keywords.items()))
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, ModuleType):
            yield from () if _is_users(value) else _package(value.__name__)
        elif isinstance(value, type):
            if _is_users(sys.modules.get(value.__module__)):
                yield from (value.__bases__, {k: v for k, v in vars(value).items() if k not in _ABOUT_A_CLASS})
            else:
                yield from (value.__qualname__, *_package(value.__module__))
        else:
            yield from (type(value), inspect.getattr_static(value, "__wrapped__", None) and value.__wrapped__)  # type: ignore[attr-defined]
            with suppress(Exception):  # locks, sockets and open files have no state to tell
                reduce = copyreg.dispatch_table.get(type(value))
                state = reduce(value) if reduce else value.__reduce_ex__(4)
                yield [list(part) if isinstance(part, Iterator) else part for part in state]

    def _function(self, function: FunctionType) -> Iterator[object]:
        held = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                held.append(cell.cell_contents)
        home = function.__globals__.get("__file__")
        if home and _is_installed(home):
            yield from (function.__qualname__, *_package(function.__globals__["__name__"]), held)
            return
        self._folder = str(Path(home).parent) if home else ""
        steps = list(_instructions(function.__code__))
        names = list(dict.fromkeys(step.argval for step in steps if isinstance(step.argval, str)))
        held += [
            function.__globals__.get(step.argval)
            for step in steps
            if step.opname == "LOAD_GLOBAL" and step.argval != "__file__"
        ]
        held += [_imported(step.argval, function) for step in steps if step.opname == "IMPORT_NAME"]
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), held)
        # Of a module of the user's, only what this code names.
        modules = [each for each in held if isinstance(each, ModuleType) and _is_users(each)]
        for module in modules:
            named = [vars(module)[name] for name in names if name in vars(module)]
            modules += [
                each for each in named if isinstance(each, ModuleType) and _is_users(each) and each not in modules
            ]
            yield named


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, CodeType) else [step]


def _imported(name: str, function: FunctionType) -> ModuleType | None:
    """A module of the user's that the function imports only when it runs."""
    for candidate in (name, f"{function.__globals__.get('__package__')}.{name}".rstrip(".")):
        with suppress(Exception):  # it may be optional, and the verifier will say so if it is not
            spec = importlib.util.find_spec(candidate.partition(".")[0])
            if spec and not _is_installed(spec.origin or next(iter(spec.submodule_search_locations or ()))):
                return importlib.import_module(candidate)
    return None


def _is_installed(file: str) -> bool:
    return (
        file in ("built-in", "frozen")
        or any(Path(file).is_relative_to(folder) for folder in _INSTALLED)
        or bool({"site-packages", "dist-packages"} & set(Path(file).parts))
    )


def _is_users(module: ModuleType | None) -> bool:
    """Code from a notebook has no file, and neither has a folder of modules without `__init__.py`."""
    if module is None:
        return True
    spec = vars(module).get("__spec__")
    return not _is_installed(vars(module).get("__file__") or getattr(spec, "origin", None) or "/")


def _package(module: str) -> tuple[str, str]:
    return module, str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))
