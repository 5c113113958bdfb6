"""Short training runs that a test interrupts, and looking at their folders."""

import json
import signal
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook

from trl_coverage.cli.main import main
from trl_coverage.core.output_folder import MANIFEST_NAME

from .commands import write_recipe
from .data import completions, write_jsonl
from .training import PLAIN


def training_keys(model, **more):
    """Four steps of four shuffled rows."""
    own = {"model_name_or_path": model, "train_file": write_jsonl("rows.jsonl", completions(16))}
    return PLAIN | own | {"per_device_train_batch_size": 4, "train_sampling_strategy": "random"} | more


def signal_in_step(step, number=signal.SIGTERM) -> AbstractContextManager:
    steps = count(1)
    return register_optimizer_step_post_hook(lambda *_: signal.raise_signal(number) if next(steps) == step else None)


def interrupt(command, step=2, **keys):
    with signal_in_step(step):
        assert main([command, "--config", write_recipe("recipe.yaml", **keys)]) == 128 + signal.SIGTERM


def record(folder="out"):
    return json.loads(Path(folder, "run.json").read_text())


def contents(folder="out"):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_same_weights(*folders, atol=1e-6):
    torch.testing.assert_close(*(load_file(f"{each}/model.safetensors") for each in folders), rtol=0, atol=atol)


def as_first_release_left_it(folder="out"):
    """Without a manifest, the newer fields of `run.json`, and the checkpoints' digests."""
    Path(folder, MANIFEST_NAME).unlink()
    if Path(folder, "run.json").exists():
        older = {key: value for key, value in record(folder).items() if key not in _NEWER_FIELDS}
        Path(folder, "run.json").write_text(json.dumps(older, indent=1))
    for path in Path(folder).glob("checkpoint-*/trainer_state.json"):
        state = json.loads(path.read_text())
        del state["stateful_callbacks"]["trl_coverage/origin"]
        path.write_text(json.dumps(state))


_NEWER_FIELDS = ("split_by_row", "extends_a_model", "resumes")
