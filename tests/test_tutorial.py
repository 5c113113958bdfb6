"""The walk-through, as its page has it: with the real model and its data, at a small size."""

import json
import re
import shlex
from pathlib import Path

from trl_coverage.cli.main import main

from .support.data import ROOT

SMALL = {
    "sft": "--model_name_or_path {model} --max_steps 4 --per_device_train_batch_size 4 --save_strategy steps "
    "--save_steps 2 --learning_rate 3e-3",
    "sweep": "--num_prompts 20 --num_samples 2 --temperatures 0.7 --max_new_tokens 3 --min_precision 0.01 --blends 1",
    "export": "",
}


def test_its_commands_and_its_code_run(judge, wandb_folder, capsys):
    page = (ROOT / "docs/tutorial.md").read_text()
    assert main(["recipes", "--copy", "."]) == 0
    commands = re.findall(r"^trl-coverage (.*)", page, re.MULTILINE)
    assert [line.split()[0] for line in commands] == ["sft", "sweep", "sweep", "export"]
    for command, *flags in map(shlex.split, commands):
        small = SMALL[command].format(model=judge).removesuffix("" if "--search" in flags else "--blends 1")
        assert main([command, *flags, *small.split()]) == 0
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.count("Name a bird") == 8
    settings = json.loads(Path("runs/tutorial_sweep/sweep.json").read_text())["recommended_settings"]
    assert json.loads(Path("runs/cured/generation_config.json").read_text())["temperature"] == settings["temperature"]
    assert len([*wandb_folder.glob("offline-run-*")]) == 3
