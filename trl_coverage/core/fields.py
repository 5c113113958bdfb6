"""Telling our settings from TRL's, in a config that has both."""

from dataclasses import is_dataclass
from inspect import get_annotations


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "trl_coverage"


def own_fields(kind: type) -> list[str]:
    """Those that one of our classes declares, or declares anew."""
    layers = (layer for layer in reversed(kind.__mro__) if is_ours(layer) and is_dataclass(layer))
    return list(dict.fromkeys(name for layer in layers for name in get_annotations(layer)))
