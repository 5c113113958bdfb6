"""`CalDPOTrainer` with a config that is not ours."""

import json
import math
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from transformers import TrainingArguments
from trl import DPOConfig, DPOTrainer

from tests.support import oracle
from tests.support.data import pairs
from tests.support.training import PLAIN, KillAfter, Killed, assert_same_steps, chunks, dpo, gradients_of
from trl_coverage import CalDPOTrainer
from trl_coverage.errors import SetupError

ROWS = pairs(16)
SAVING = {"config": DPOConfig, "save_strategy": "steps", "save_steps": 1}


@pytest.mark.parametrize("kind", [DPOConfig, TrainingArguments])
def test_the_default_loss_becomes_cal_dpo_in_a_copy_and_in_what_is_saved(tiny, kind):
    args = kind(**PLAIN | {"learning_rate": 1e-4})
    trainer = CalDPOTrainer(tiny, args=args, train_dataset=Dataset.from_list(ROWS))
    assert_same_steps(gradients_of(trainer), oracle.train_dpo(tiny, chunks(ROWS, 8), 1e-4, ["cal_dpo"], 0.1))
    trainer.save_model()
    trainer.create_model_card("name")
    assert torch.load("out/training_args.bin", weights_only=False).loss_type == ["cal_dpo"]
    assert "Cal-DPO" in Path("out/README.md").read_text()
    assert getattr(args, "loss_type", ["sigmoid"]) == ["sigmoid"]


@pytest.mark.parametrize(
    ("settings", "loss"), [({"loss_type": "sigmoid"}, math.log(2)), ({"config": DPOConfig, "loss_type": "hinge"}, 1)]
)
def test_a_chosen_loss_is_kept(tiny, settings, loss):
    assert dpo(tiny, ROWS[:8], **settings).train().training_loss == pytest.approx(loss, rel=1e-5)


def test_a_setting_of_plain_dpo_is_refused_with_the_way_to_it(tiny):
    with pytest.raises(SetupError, match=r"ld_alpha.*sigmoid"):
        dpo(tiny, ROWS, config=DPOConfig, ld_alpha=0.5)


@pytest.mark.parametrize(("first", "loss_type"), [(DPOTrainer, "sigmoid"), (CalDPOTrainer, "cal_dpo")])
def test_a_resumed_run_keeps_its_loss(tiny, first, loss_type):
    """The stock trainer's checkpoint records no loss, as did ours when a stock config meant plain DPO."""
    with pytest.raises(Killed):
        dpo(tiny, ROWS, trainer=first, callbacks=[KillAfter(1)], **SAVING).train()
    resumed = dpo(tiny, ROWS, **SAVING)
    resumed.train(resume_from_checkpoint=True)
    expected = oracle.train_dpo(tiny, chunks(ROWS, 8), 1e-4, [loss_type], 0.1)
    state = json.loads(Path("out/checkpoint-2/trainer_state.json").read_text())
    assert [each["loss"] for each in state["log_history"] if "loss" in each] == pytest.approx(
        [step["loss"] for step in expected], rel=1e-4
    )
    assert state["stateful_callbacks"]["trl_coverage/loss"]["loss_type"] == [loss_type]
    assert ("Cal-DPO" in Path("out/README.md").read_text()) == (loss_type == "cal_dpo")
