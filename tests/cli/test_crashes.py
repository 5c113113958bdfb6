"""Real kills and failing writes, after which the same command must give the result of an unbroken run.

CRASH_TRIALS and CRASH_SEED in the environment give a longer or another run.
"""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support.commands import history, python, write_recipe
from tests.support.data import completions, pairs, write_jsonl
from tests.support.models import save_tiny_model
from tests.support.quiz import quiz_keys, study
from tests.support.sweeps import QUESTIONS, result, stored

pytestmark = pytest.mark.xdist_group("crashes")

TRIALS, SEED = int(os.environ.get("CRASH_TRIALS", 1)), os.environ.get("CRASH_SEED", "0")
CASES = [(command, ranks) for command in ("sft", "dpo", "sweep", "calibrate") for ranks in (1, 2)]


def recipe(command, folder):
    model = save_tiny_model(folder / "model", attention_dropout=0.1 * (command == "sft"))
    training = {"model_name_or_path": model, "resume_from_checkpoint": True, "per_device_train_batch_size": 2}
    training |= {"max_steps": 11, "logging_steps": 1, "save_steps": 2, "save_total_limit": 1, "learning_rate": 1e-3}
    if command == "sft":
        rows = [row | {"prompt": f"{n % 5}?"} for n, row in enumerate(completions(16))]
        own = {"loss_type": "truncr", "trunc_window": 8, "group_by_prompt": True}
        return training | own | {"train_file": write_jsonl(folder / "rows.jsonl", rows)}
    if command == "dpo":
        return training | {
            "train_file": write_jsonl(folder / "rows.jsonl", pairs(16)),
            "use_peft": True,
            "drift_steps": 3,
        }
    if command == "sweep":
        own = {"temperatures": [0.5, 1.0], "num_samples": 4, "max_new_tokens": 1, "batch_size": 8, "scoring": "answers"}
        return own | {"model_name_or_path": model, "eval_file": write_jsonl(folder / "rows.jsonl", QUESTIONS)}
    return quiz_keys(model, folder)


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    root, plans = tmp_path_factory.mktemp("crashes"), []
    for command, ranks in CASES:
        (folder := root / f"{command}{ranks}").mkdir()
        line = [command, "--config", write_recipe(folder / "recipe.yaml", **recipe(command, folder))]
        plans.append(
            {"folder": str(folder), "command": line, "ranks": ranks, "trials": TRIALS, "seed": SEED + folder.name}
        )
    (root / "plan.json").write_text(json.dumps(plans))
    (root / "printed.txt").write_text(python("-m", "tests.support.crashes", root / "plan.json", timeout=600 * TRIALS))
    return root


def numbers(value):
    if isinstance(value, dict | list):
        return [each for item in (value.values() if isinstance(value, dict) else value) for each in numbers(item)]
    return [value]


@pytest.mark.parametrize(("command", "ranks"), CASES)
def test_it_resumes_to_the_result_of_an_unbroken_run(crashed, command, ranks):
    os.chdir(crashed / f"{command}{ranks}")
    chains = json.loads(Path("chains.json").read_text())
    assert any(status for chain in chains for _, status in chain), "no fault struck"
    assert ranks == 1 or list(Path("unbroken").rglob("*rank1*")) + list(Path("unbroken").rglob("rng_state_1*"))
    for trial, chain in enumerate(chains):
        folder = f"trial{trial}"
        assert chain[-1] == ["none", 0] and all(status < 2 for _, status in chain), chain
        if command == "sweep":
            assert stored(folder) == stored("unbroken") and result(folder)["points"] == result("unbroken")["points"]
        elif command == "calibrate":
            assert numbers(study(folder) | {"name": "unbroken"}) == pytest.approx(numbers(study("unbroken")), abs=1e-4)
        else:
            # A resumed DPO run scores its reference again in other batches, which rounds differently.
            tolerance, key = (0, "nll") if command == "sft" else (1e-4, "drift/chosen")
            weights = [load_file(next(Path(each).glob("*.safetensors"))) for each in (folder, "unbroken")]
            torch.testing.assert_close(*weights, rtol=0, atol=tolerance)
            for name in ("loss", key):
                assert history(folder, name) == pytest.approx(history("unbroken", name), rel=tolerance, abs=tolerance)
