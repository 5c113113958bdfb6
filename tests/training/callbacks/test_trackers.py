"""A tracker that fails or is missing costs no run."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import wandb
from trl import DPOConfig, DPOTrainer, SFTConfig

from tests.support.commands import refusal, run
from tests.support.data import completions
from tests.support.safeguards import SAVING, TRAINERS, At, four_steps
from tests.support.training import logged_steps, sft
from tests.support.wandb_file import records
from trl_coverage import RewardDriftCallback
from trl_coverage.errors import SetupError


@pytest.fixture
def training(tiny):
    return four_steps(tiny)


def test_nothing_of_ours_is_pickled_into_a_wandb_artifact(tiny, wandb_folder):
    os.environ.update(WANDB_LOG_MODEL="end", WANDB_DATA_DIR=str(wandb_folder), WANDB_CACHE_DIR=str(wandb_folder))
    TRAINERS["sft"](tiny, max_steps=1, report_to="wandb").train()
    wandb.finish()
    logged = [
        each for record in records(*wandb_folder.glob("offline*/*.wandb")) for each in record.artifact.manifest.contents
    ]
    (pickled,) = [each.local_path for each in logged if each.path == "training_args.bin"]
    assert type(torch.load(pickled, weights_only=False)) is SFTConfig


def test_a_run_that_wandb_refuses_to_start_still_trains(training, wandb_folder, caplog):
    run("sft", **training, report_to="wandb", project="team/name")
    assert Path("out/model.safetensors").is_file() and "W&B failed" in caplog.text


def test_a_server_that_is_down_gives_an_offline_run(training, wandb_folder, caplog):
    del os.environ["WANDB_MODE"]
    os.environ.update(WANDB_BASE_URL="http://127.0.0.1:1", WANDB_API_KEY="0" * 40, WANDB_INIT_TIMEOUT="2")
    wandb.teardown()
    run("sft", **training, report_to="wandb")
    assert list(wandb_folder.glob("offline-run-*")) and "recorded offline" in caplog.text


@pytest.mark.parametrize("stock", [False, True])
def test_wandb_dying_in_the_middle_costs_no_step(tiny, wandb_folder, caplog, stock):
    kinds = {"trainer": DPOTrainer, "config": DPOConfig} if stock else {}
    trainer = TRAINERS["dpo"](tiny, report_to="wandb", **kinds, **SAVING)
    trainer.add_callback(RewardDriftCallback(trainer, steps=1, threshold=1e9))
    trainer.add_callback(At("on_step_begin", 1, lambda _: wandb.teardown()))
    trainer.train()
    assert logged_steps(trainer, "loss") == [1, 2, 3, 4] and "W&B failed" in caplog.text


@pytest.mark.skipif(find_spec("mlflow") is not None, reason="needs a tracker that is not installed")
def test_a_missing_tracker_is_named(tiny, training, capsys):
    assert "`report_to: mlflow` needs" in refusal(capsys, "sft", **training, report_to="mlflow")
    with pytest.raises(SetupError, match="mlflow"):
        sft(tiny, completions(2), report_to="mlflow")
