"""The sweep that suits a training run."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from trl_coverage.report.steps import Step, command_line

from .config import SweepConfig

_DEFAULTS = {each.name: each.default for each in fields(SweepConfig)}
# Keys of both kinds, which mean the same to a sweep.
_HANDED_ON = ("dtype", "attn_implementation", "load_in_4bit", "trust_remote_code", "prompt_column", "completion_column")
# A sweep's own defaults suit it better than the callback's.
_ONLY_OF_THE_CALLBACK = ("num_prompts", "num_samples")


def sweep_keys_in(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """What a training recipe says of its coverage callback holds for a sweep too."""
    of_callback = {
        name.removeprefix("coverage_"): each for name, each in recipe.items() if name.startswith("coverage_")
    }
    keys = {name: value for name, value in of_callback.items() if name in _DEFAULTS}
    keys |= {name: recipe[name] for name in _HANDED_ON if name in recipe}
    if recipe.get("chosen_column"):
        keys["completion_column"] = recipe["chosen_column"]
    return keys | ({"eval_file": files} if (files := keys.get("eval_file") or recipe.get("eval_file")) else {})


def sweep_step(model: Path, recipe: Mapping[str, Any]) -> Step:
    taken = {
        name: value
        for name, value in sweep_keys_in(recipe).items()
        if value not in (None, _DEFAULTS[name]) and name not in (*_ONLY_OF_THE_CALLBACK, "dtype")
    }
    purpose = "To see whether it lost variety, and choose its temperature"
    if isinstance(taken.get("eval_file", {}), dict):
        purpose += ", with your held-out prompts"
        taken["eval_file"] = "PROMPTS.jsonl"
    return Step(purpose, command_line("sweep", model_name_or_path=str(model), **taken, output_dir=f"{model}_sweep"))
