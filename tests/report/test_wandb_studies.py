"""A study's run in W&B, through the real client."""

import os

from tests.support.commands import run
from tests.support.data import completions, write_jsonl
from tests.support.sweeps import result
from tests.support.wandb_file import offline_runs


def test_it_has_its_config_figures_and_charts_and_lies_beside_the_training_run(tiny, keys, wandb_folder):
    training = {"model_name_or_path": tiny, "train_file": write_jsonl("rows.jsonl", completions(8)), "max_steps": 1}
    run("sft", **training, output_dir="runs/tuned", project="poems", report_to="wandb")
    run("sweep", **keys | {"model_name_or_path": "runs/tuned", "variety": False, "report_to": "wandb"})
    trained, studied = sorted(offline_runs(wandb_folder), key=lambda each: "num_samples" in each.config)
    assert (studied.project, studied.group) == (trained.project, trained.group) == ("poems", "tuned")
    assert (studied.config["num_samples"], studied.config["temperatures"]) == (4, [0.5, 1])

    points = {each["temperature"]: each["figures"] for each in result()["points"]}
    recall = points[studied.summary["recommended_temperature"]]["recall"]
    assert studied.summary["recommended_temperature"] == result()["recommended_temperature"]
    assert [studied.summary[f"recall{end}"] for end in ("", "_low", "_high")] == [
        recall[k] for k in ("value", "low", "high")
    ]
    assert studied.table("charts/recall_by_precision_table") == [
        {"run": "out", "temperature": at, **{name: each[name]["value"] for name in ("precision", "recall")}}
        for at, each in points.items()
    ]
    assert "wandb/line" in str(studied.config["_wandb.visualize.charts/recall_by_precision"])


def test_the_environment_decides_first_and_no_secret_is_in_the_config(keys, wandb_folder):
    os.environ.update(WANDB_PROJECT="mine", WANDB_RUN_GROUP="ours", MY_API_KEY="made-up-key")
    run("sweep", **keys | {"variety": False, "report_to": "wandb", "stop": ["made-up-key"]})
    (studied,) = offline_runs(wandb_folder)
    assert (studied.project, studied.group, studied.config["stop"]) == ("mine", "ours", ["<REDACTED>"])
