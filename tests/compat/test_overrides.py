"""Our overrides still match the stock methods and are called. If not, a run would silently do without them."""

import inspect

import pytest
from transformers import Trainer
from trl import DPOTrainer, SFTTrainer

from tests.support.commands import python
from tests.support.data import completions, pairs
from tests.support.training import dpo, sft
from trl_coverage import CalDPOTrainer, CoverageSFTTrainer
from trl_coverage.compat.dpo_trainer import DPOHooks, stock_losses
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
    assert {"sigmoid", "ipo", "sft"} < set(stock_losses()) <= set(TRL_LOSSES)


def test_importing_the_package_and_asking_for_help_load_nothing_heavy():
    script = "import sys, trl_coverage.cli.main; print(sorted({'torch', 'trl', 'transformers'} & set(sys.modules)))"
    assert python("-c", script).strip() == "[]"


def test_nothing_of_ours_imports_wandb_or_sentence_transformers_until_it_is_used(tiny):
    script = f"""
import pkgutil, sys
sys.modules["wandb"] = sys.modules["sentence_transformers"] = None  # so that importing them fails
import trl_coverage
for module in pkgutil.walk_packages(trl_coverage.__path__, "trl_coverage."):
    if not module.name.endswith(("__main__", ".server")):
        __import__(module.name)
from tests.support.data import pairs
from tests.support.training import dpo
dpo({tiny!r}, pairs(4)).train()
"""
    assert "train_runtime" in python("-c", script)
