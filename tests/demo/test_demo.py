"""`trl-coverage demo` and its task."""

import json
from pathlib import Path

import numpy as np
import pytest

from trl_coverage.cli.main import main
from trl_coverage.demo.run import Size, demonstrate
from trl_coverage.demo.task import Multiplication


def test_the_multiplication_task():
    task = Multiplication()
    drawn, tokenizer = task.draw(20_000, seed=0), task.tokenizer()
    assert all(int(each[:2]) * int(each[3:5]) % 97 == int(each[6:]) for each in task.equations())
    assert np.mean([int(each[:2]) not in task.common for each in drawn]) == pytest.approx(task.rare_share, abs=0.005)
    assert tokenizer.decode(tokenizer(f"?{drawn[0]}")["input_ids"]) == f"?{drawn[0]}"
    rng, seen = np.random.default_rng(0), sorted(set(drawn))
    simulated = np.mean([len(set(rng.choice(seen, 500))) for _ in range(200)]) / len(task.equations())
    assert task.ceiling(drawn, 500) == pytest.approx(simulated, rel=0.01)


def test_the_demo_runs_at_a_small_size(capsys):
    demonstrate(Path("demo"), 0, Size(rows=600, shared_steps=3, branch_steps=2, budget=10, temperatures=(0.5, 1.0)))
    assert "Recall at matched precision" in capsys.readouterr().out
    assert [run["name"] for run in json.loads(Path("demo/results.json").read_text())["runs"]] == [
        "NLL",
        "TruncR",
        "c-Div",
    ]
    assert main(["demo", "--output_dir", "."]) == 2
    assert main(["demo", "--output_dir", "other", "--seed", "-1"]) == 2 and "at least 0" in capsys.readouterr().err
