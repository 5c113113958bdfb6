"""The shipped recipes and launch configs."""

import json
import re
from pathlib import Path

import pytest
import yaml
from accelerate.commands.config.config_args import load_config_from_file

from tests.support.commands import history
from tests.support.data import ROOT, as_chat, completions, pairs, write_jsonl
from tests.support.models import save_tiny_model
from tests.support.sweeps import lines
from trl_coverage.cli.main import main

RECIPES = sorted((ROOT / "recipes").rglob("*.yaml"))
LAUNCH_CONFIGS = {path.stem: path for path in (ROOT / "accelerate_configs").glob("*.yaml")}


def stand_in_for(keys):
    """A local data set with the columns and splits of the recipe's Hub data set."""
    if "writingprompts" in keys["dataset_name"]:
        rows = [{"prompt": row["prompt"], "story": row["completion"]} for row in completions(8)]
    else:
        chats = list(map(as_chat, pairs(8)))
        rows = [{side: chat["prompt"] + chat[side] for side in ("chosen", "rejected")} for chat in chats]
        rows = [row | {"prompt": "text", "messages": row["chosen"]} for row in rows]
    splits = [keys.get("dataset_train_split", "train"), keys["dataset_test_split"]]
    Path("data").mkdir()
    write_jsonl("data/rows.jsonl", rows)
    card = {"configs": [{"config_name": "default", "data_files": [{"split": s, "path": "rows.jsonl"} for s in splits]}]}
    Path("data/README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    return "data"


@pytest.mark.parametrize(
    "path",
    [path for path in RECIPES if not path.stem.startswith(("sweep", "calibrate"))],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_every_recipe_describes_itself_and_trains_a_tiny_model(path):
    text = path.read_text()
    keys, command = yaml.safe_load(text), re.search(r"# Command: (\w+)", text)[1]
    assert set(re.search(r"# Launch configs: ([\w, ]+)", text)[1].split(", ")) <= set(LAUNCH_CONFIGS)
    assert "# Status: " in text

    Path("recipes").symlink_to(ROOT / "recipes")
    flags = ["--model_name_or_path", save_tiny_model("model", hidden_size=64), "--output_dir", "out"]
    flags += ["--max_steps", "2", "--logging_steps", "1", "--report_to", "none"]
    flags += ["--dataset_name", stand_in_for(keys)] if "dataset_name" in keys else []
    flags += ["--use_peft"] if keys.get("load_in_4bit") else []
    flags += ["--nll_warmup_steps", "0"] if command == "sft" else []
    assert main([command, "--config", str(path), *flags]) == 0
    assert list(history("out", "loss")) == [1, 2]


@pytest.mark.parametrize(
    "path", [path for path in RECIPES if path.stem.startswith("sweep")], ids=lambda path: path.stem
)
def test_every_sweep_recipe_runs_on_a_tiny_model(tiny, path):
    keys = yaml.safe_load(path.read_text())
    assert "# Status: " in path.read_text()
    Path("recipes").symlink_to(ROOT / "recipes")
    flags = ["--model_name_or_path", tiny, "--output_dir", "out", "--max_new_tokens", "2", "--stop", "\\n"]
    flags += ["--num_samples", "2"]
    if "server_url" in keys:
        rows = [{"prompt": [{"role": "user", "content": f"{n}?"}], "solution": "$1$"} for n in range(2)]
        flags += ["--server_url", "", "--eval_file", write_jsonl("rows.jsonl", rows), "--num_blocks", "0"]
    assert main(["sweep", "--config", str(path), *flags, "--report_to", "none"]) == 0
    assert lines("out/samples.jsonl")[0]["settings"]["stop"] == ["\n"] and Path("out/report.html").is_file()


def test_the_calibration_recipe_runs_on_a_tiny_model():
    [path] = [path for path in RECIPES if path.stem.startswith("calibrate")]
    Path("recipes").symlink_to(ROOT / "recipes")
    flags = ["--model_name_or_path", save_tiny_model("model"), "--output_dir", "out", "--max_new_tokens", "2"]
    assert main(["calibrate", "--config", str(path), *flags, "--clustering", "exact_match", "--num_prompts", "24"]) == 0
    assert "# Status: " in path.read_text() and Path("out/calibration.json").is_file()
    assert not Path("model/calibration.json").exists()


def test_every_launch_config_loads_in_accelerate():
    loaded = {name: load_config_from_file(str(path)) for name, path in LAUNCH_CONFIGS.items()}
    kinds = {name: (each.distributed_type, each.deepspeed_config.get("zero_stage")) for name, each in loaded.items()}
    assert kinds == {
        "cpu": ("NO", None),
        "single_gpu": ("NO", None),
        "multi_gpu": ("MULTI_GPU", None),
        "zero1": ("DEEPSPEED", 1),
        "zero2": ("DEEPSPEED", 2),
        "zero3": ("DEEPSPEED", 3),
        "zero3_offload": ("DEEPSPEED", 3),
        "fsdp2": ("FSDP", None),
        "multi_node": ("DEEPSPEED", 3),
    }


@pytest.mark.parametrize("name", ["zero1", "zero2", "zero3", "zero3_offload"])
def test_deepspeed_accepts_each_json_config(name):
    from deepspeed.runtime.zero.config import get_zero_config

    zero = get_zero_config(json.loads((ROOT / f"accelerate_configs/deepspeed/{name}.json").read_text()))
    assert zero.stage == int(name[4]) and zero.gather_16bit_weights_on_model_save == (zero.stage == 3)


def test_they_can_be_listed_and_copied_but_not_over_anything(capsys):
    assert main(["recipes"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == len(RECIPES) + len(LAUNCH_CONFIGS)
    assert main(["recipes", "--copy", "."]) == 0 and Path("recipes/small/cal_dpo.yaml").is_file()
    assert main(["recipes", "--copy", "."]) == 2
