"""Short runs whose gradients can be compared: plain SGD, no clipping, rows in order."""

from importlib.metadata import version

import torch
from datasets import Dataset
from transformers import TrainerCallback

from trl_coverage import CalDPOConfig, CalDPOTrainer, CoverageSFTConfig, CoverageSFTTrainer

IS_OLDEST_TRL = version("trl").startswith("1.16.")
PLAIN = {
    "output_dir": "out",
    "use_cpu": True,
    "bf16": False,
    "activation_checkpointing": False,
    "optim": "sgd",
    "learning_rate": 0.01,
    "lr_scheduler_type": "constant",
    "max_grad_norm": 0,
    "train_sampling_strategy": "sequential",
    "num_train_epochs": 1,
    "per_device_train_batch_size": 8,
    "logging_steps": 1,
    "save_strategy": "no",
    "disable_tqdm": True,
}
_TRAINER_KEYS = ("peft_config", "callbacks", "ref_model", "eval_dataset", "processing_class", "quantization_config")


def _build(trainer, config, model, rows, settings):
    extras = {key: settings.pop(key) for key in _TRAINER_KEYS if key in settings}
    if isinstance(extras.get("eval_dataset"), list):
        extras["eval_dataset"] = Dataset.from_list(extras["eval_dataset"])
    data = Dataset.from_list(rows) if isinstance(rows, list) else rows
    return trainer(model, args=config(**PLAIN | settings), train_dataset=data, **extras)


def sft(model, rows, trainer=CoverageSFTTrainer, config=CoverageSFTConfig, **settings):
    return _build(trainer, config, model, rows, settings)


def dpo(model, rows, trainer=CalDPOTrainer, config=CalDPOConfig, **settings):
    return _build(trainer, config, model, rows, {"learning_rate": 1e-4} | settings)


class Killed(Exception):
    pass


class KillAfter(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            raise Killed


def gradients_of(trainer):
    """Train, and return each step's gradients."""
    steps = []

    class Record(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            steps.append({name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None})

    trainer.add_callback(Record())
    trainer.train()
    return steps


def relative_error(actual, expected):
    assert actual.keys() == expected.keys()
    flat = [torch.cat([each[name].cpu().double().flatten() for name in expected]) for each in (actual, expected)]
    assert flat[1].norm() > 0
    return ((flat[0] - flat[1]).norm() / flat[1].norm()).item()


def assert_same_steps(actual, expected, tolerance=1e-4):
    assert len(actual) == len(expected) > 0
    for got, wanted in zip(actual, expected, strict=True):
        assert relative_error(got, wanted.get("gradients", wanted)) <= tolerance


def logged(trainer, key):
    return [entry[key] for entry in trainer.state.log_history if key in entry]


def logged_steps(trainer, key):
    return [entry["step"] for entry in trainer.state.log_history if key in entry]


def weights_of(model):
    return {name: parameter.detach().clone() for name, parameter in model.named_parameters()}


def chunks(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]
