"""Our overrides still match the stock methods and are called. If not, a run would silently do without them."""

import inspect
import re
from dataclasses import fields

import pytest
from transformers import Trainer
from trl import DPOConfig, DPOTrainer, SFTTrainer

from tests.support.commands import python
from tests.support.data import completions, pairs
from tests.support.training import dpo, sft
from trl_coverage import CalDPOTrainer, CoverageSFTTrainer
from trl_coverage.compat.dpo_trainer import DPOHooks
from trl_coverage.compat.sft_trainer import SFTHooks
from trl_coverage.compat.trainer_hooks import TrainerHooks
from trl_coverage.objectives.first_loss import TRL_LOSSES


def parameters(kind, method):
    return [(name, each.default) for name, each in inspect.signature(getattr(kind, method)).parameters.items()]


def overrides(ours, stock):
    layers = [layer for layer in ours.__mro__ if layer.__module__.startswith("trl_coverage")]
    names = {name for layer in layers for name, value in vars(layer).items() if inspect.isfunction(value)}
    return {name for name in names if hasattr(stock, name)} - {"__init__"}


@pytest.mark.parametrize(
    ("ours", "stock", "hooks"),
    [(CoverageSFTTrainer, SFTTrainer, SFTHooks), (CalDPOTrainer, DPOTrainer, DPOHooks)],
)
def test_each_override_matches_a_stock_method_and_is_called(tiny, ours, stock, hooks):
    expected, called = overrides(ours, stock), set()
    assert {name for name, value in (vars(hooks) | vars(TrainerHooks)).items() if inspect.isfunction(value)} <= expected
    assert not [name for name in expected if getattr(ours, name) is getattr(stock, name)], "hidden by the stock method"
    for name in expected - {"_run_epoch"}:  # it passes all its arguments on
        declaring = Trainer if name == "training_step" else stock  # TRL's takes *args
        assert parameters(ours, name) == parameters(declaring, name)

    def spy(name):
        def method(self, *args, **kwargs):
            called.add(name)
            return getattr(ours, name)(self, *args, **kwargs)

        return method

    spied = type("Spied", (ours,), {name: spy(name) for name in expected})
    if ours is CalDPOTrainer:
        dpo(tiny, pairs(4), trainer=spied, precompute_ref_log_probs=True, save_strategy="epoch").train()
    else:
        sft(tiny, completions(4), trainer=spied, save_strategy="epoch").train()
    assert "self._push_from_checkpoint(" in inspect.getsource(Trainer._save_checkpoint)  # to call it needs the Hub
    assert called == expected - {"_push_from_checkpoint", "push_to_hub"}


def test_we_know_every_loss_of_trls():
    described = next(field for field in fields(DPOConfig) if field.name == "loss_type").metadata["help"]
    assert set(re.findall(r"`'(\w+)'`", described)) == set(TRL_LOSSES)


def test_importing_the_package_and_asking_for_help_load_nothing_heavy():
    script = "import sys, trl_coverage.cli.main; print(sorted({'torch', 'trl', 'transformers'} & set(sys.modules)))"
    assert python("-c", script).strip() == "[]"
