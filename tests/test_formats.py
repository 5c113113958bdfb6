"""tests/formats holds files as each version of each format wrote them. They stay as they are, and readable."""

import importlib
import json
import pkgutil
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, TrainerState

import trl_coverage
from trl_coverage import CalibrationConfig, calibrate, load_calibrated
from trl_coverage.cli.main import main
from trl_coverage.cli.run_folder import RUN_FILE
from trl_coverage.cli.sft import JOB
from trl_coverage.cli.training import read_training_recipe
from trl_coverage.core.records import RecordFile
from trl_coverage.core.storage import Format
from trl_coverage.errors import SetupError
from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.training.callbacks.stored_state import FORMAT_VERSION, restore

from .support.data import ROOT
from .support.models import make_tokenizer
from .support.sweeps import lines, result, sweep

STORED = ROOT / "tests/formats"


def read(path):
    return json.loads(Path(path).read_text())


@pytest.fixture(autouse=True)
def version_1(isolated, monkeypatch):
    shutil.copytree(STORED / "v1", ".", dirs_exist_ok=True)
    monkeypatch.setattr("trl_coverage.core.intervals.RESAMPLES", 100)


def test_every_version_of_every_format_has_a_sample():
    modules = [
        importlib.import_module(each.name) for each in pkgutil.walk_packages(trl_coverage.__path__, "trl_coverage.")
    ]
    named = [value for module in modules for value in vars(module).values()]
    formats = {each.form for each in named if isinstance(each, RecordFile)}
    formats |= {each for each in named if isinstance(each, Format)}
    heads = [*map(read, STORED.rglob("*.json")), *(lines(path)[0] for path in STORED.rglob("*.jsonl"))]
    sampled = {(head["format"], head["version"]) for head in heads if "format" in head}
    assert sampled == {(each.name, version) for each in formats for version in range(1, each.version + 1)}
    states = [part for head in heads for name, part in head.get("stateful_callbacks", {}).items() if "coverage" in name]
    assert {part["version"] for part in states} == set(range(1, FORMAT_VERSION + 1))


def test_a_sweep_and_a_calibration_go_on_from_their_stores_without_running_the_model(monkeypatch):
    before, study = result("sweep"), read("calibration/calibration_study.json")
    monkeypatch.delattr(LocalSampler, "draw")
    again = sweep(**read("sweep_keys.json"))
    assert again["units"] == before["units"] and again["recommended_temperature"] == before["recommended_temperature"]
    assert calibrate(CalibrationConfig(**read("calibration_keys.json")))["answers"] == study["answers"]


def test_a_calibration_answers_as_it_did():
    tested = read("calibration/calibration_study.json")["answers"][0]
    for model in (
        load_calibrated("model"),
        load_calibrated("calibration", model=AutoModelForCausalLM.from_pretrained("model"), tokenizer=make_tokenizer()),
    ):
        model.abstain_at(None)
        assert model(tested["question"])[:2] == (tested["answer"], pytest.approx(tested["confidence"], abs=1e-4))


def test_results_are_reported_with_all_that_they_held():
    before = read("results.json")
    assert main(["report", "sweep", "dpo", "--output_dir", "again"]) == 0
    assert main(["report", "calibration", "--output_dir", "other"]) == 0
    for old, new in zip(before["runs"], read("again/results.json")["runs"], strict=True):
        assert old.items() <= new.items()


def test_a_training_runs_state_record_and_recipe():
    states = {name: TrainerState.load_from_json(f"{name}/trainer_state.json") for name in ("sft", "dpo")}
    assert restore(states["dpo"], "drift") == {"num_pairs": 8, "last_step": 2, "probes_below": 0, "alerted": False}
    assert [len(step) for step in restore(states["sft"], "truncation")["steps"]] == [4, 4]
    assert RUN_FILE.read(Path("sft")).finished
    recipe = read_training_recipe(JOB, ["--config", "sft/resolved_recipe.yaml"])
    assert recipe.problems == [] and recipe.build(JOB.config).loss_type == "truncr"


def test_a_recommended_blend_exports_and_a_comparison_is_reported(capsys):
    assert main(["export", "searched", "--output_dir", "exported"]) == 0
    start, tuned, blend = (
        AutoModelForCausalLM.from_pretrained(each).lm_head.weight for each in ("start", "run", "exported")
    )
    assert torch.allclose(blend, start + 0.25 * (tuned - start))
    assert main(["report", "searched", "comparison", "--output_dir", "again"]) == 0
    printed = capsys.readouterr().out
    assert "Use blend 0.25" in printed and "3e-2: better" in printed


def test_a_newer_version_is_refused():
    Path("model/calibration.json").write_text(json.dumps(read("model/calibration.json") | {"version": 99}))
    with pytest.raises(SetupError, match="Upgrade trl-coverage"):
        load_calibrated("model")
