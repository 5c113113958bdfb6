"""Reading a YAML recipe without letting YAML guess the types: to it `no` is False, `007` is 7 and `5e-7` is text."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import yaml
from pydantic import JsonValue

from trl_coverage.data.names import plain_name
from trl_coverage.data.text import read_lines
from trl_coverage.errors import SetupError, refuse

VARIANTS = "variants"  # of a comparison

Nodes = dict[str, yaml.Node]


class _Loader(yaml.CSafeLoader):  # unlike the Python one, it takes a tab after a colon
    """Inside free-form mappings there is no field type to go by, so `5e-7` is read as YAML 1.2 reads it."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_recipe(path: Path) -> dict[str, JsonValue]:
    """Scalars, and the items of lists, stay the text that was typed. Null is None, and mappings are parsed."""
    loader = _Loader("".join(read_lines(path)))
    try:
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise SetupError(f"The recipe {path} must be a mapping, with one `key: value` per line.")
        return {key: _top_value(loader, key, node, path) for key, node in _entries(loader, root, path).items()}
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise SetupError(f"The recipe {path} is not valid YAML: {cause}. Indent with spaces, not tabs.") from None


def _entries(loader: _Loader, node: yaml.MappingNode, path: Path, name: Callable[[str], str] = plain_name) -> Nodes:
    keys = Counter(name(str(key.value)) for key, _ in node.value if not key.tag.endswith(":merge"))
    refuse(f"{path} sets `{key}` more than once." for key, count in keys.items() if count > 1)
    loader.flatten_mapping(node)
    return {name(str(key.value)): value for key, value in node.value}


def _top_value(loader: _Loader, key: str, node: yaml.Node, path: Path) -> JsonValue:
    """The keys of each variant are read as the recipe's own are."""
    if key != VARIANTS or not isinstance(node, yaml.MappingNode):
        return _value(loader, node, as_text=key == "env")
    return {
        name: {key: _top_value(loader, key, each, path) for key, each in _entries(loader, keys, path).items()}
        if isinstance(keys, yaml.MappingNode)
        else _value(loader, keys) or {}
        for name, keys in _entries(loader, node, path, str.strip).items()
    }


def _value(loader: _Loader, node: yaml.Node, as_text: bool = False) -> JsonValue:
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_value(loader, item) for item in node.value]
    if as_text:
        return {key.value: _value(loader, item) for key, item in node.value}
    return loader.construct_object(node, deep=True)
