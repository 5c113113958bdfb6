"""The keys that TRL and transformers declare, read from their installed source. Importing them takes seconds."""

import ast
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple


class Declared(NamedTuple):
    default: str  # empty unless it is a literal
    help: str


def declared_keys(module: str, name: str) -> dict[str, Declared]:
    """The fields of a dataclass, inherited ones too. Raises `LookupError` where it cannot follow the source."""
    tree, package = _parsed(module)
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name == name:
            inherited = [declared_keys(module, ast.unparse(base)) for base in reversed(node.bases)]
            fields = (each for each in node.body if isinstance(each, ast.AnnAssign))
            own = {ast.unparse(each.target): _declared(each.value) for each in fields}
            return {key: each for layer in (*inherited, own) for key, each in layer.items() if not key.startswith("_")}
    for found in ast.walk(tree):  # a lazy package names its sources under `TYPE_CHECKING`
        for alias in found.names if isinstance(found, ast.ImportFrom) else ():
            if isinstance(found, ast.ImportFrom) and (alias.asname or alias.name) == name:
                return declared_keys(resolve_name("." * found.level + (found.module or ""), package), alias.name)
    raise LookupError(f"{module}.{name}")


@cache
def _parsed(module: str) -> tuple[ast.Module, str]:
    """With the package from which its relative imports count."""
    top, *inner = module.split(".")
    if not ((spec := find_spec(top)) and spec.origin):
        raise LookupError(module)
    path = Path(spec.origin).parent.joinpath(*inner)
    file, package = (
        (path / "__init__.py", module) if path.is_dir() else (path.with_suffix(".py"), module.rpartition(".")[0])
    )
    if not file.is_file():
        raise LookupError(module)
    return ast.parse(file.read_bytes()), package


def _declared(value: ast.expr | None) -> Declared:
    if not isinstance(value, ast.Call):
        return Declared(_literal(value), "")
    given, meaning = {each.arg: each.value for each in value.keywords}, ""
    with suppress(KeyError, ValueError):
        metadata = given["metadata"]
        entries = zip(metadata.keys, metadata.values, strict=True) if isinstance(metadata, ast.Dict) else ()
        meaning = ast.literal_eval({ast.unparse(key): each for key, each in entries if key}["'help'"])
    return Declared(_literal(given.get("default")), meaning)


def _literal(value: ast.expr | None) -> str:
    return ast.unparse(value) if isinstance(value, ast.Constant | ast.UnaryOp) else ""
