"""NaN, a full disk, W&B and resuming: none may cost a run, or change its result."""

import json
import math
import os
import resource
import signal
import zipfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import wandb
from safetensors.torch import load_file
from transformers import TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig

from tests.support.commands import history, refusal, run, write_recipe
from tests.support.data import completions, pairs, write_jsonl
from tests.support.sweeps import result, sweep
from tests.support.training import dpo, logged_steps, sft
from tests.support.wandb_file import records
from trl_coverage import RewardDriftCallback
from trl_coverage.cli.main import main
from trl_coverage.errors import SetupError, TrainingError

SAVING = {"save_strategy": "steps", "save_steps": 1, "save_total_limit": 1}
TRAINERS = {"sft": lambda *a, **k: sft(*a, completions(32), **k), "dpo": lambda *a, **k: dpo(*a, pairs(32), **k)}


@pytest.fixture
def training(tiny):
    rows = write_jsonl("rows.jsonl", completions(40))
    return {"model_name_or_path": tiny, "train_file": rows, "output_dir": "out", "max_steps": 4, "logging_steps": 1}


class At(TrainerCallback):
    def __init__(self, event, step, action):
        setattr(self, event, lambda _, state, __, model, **___: action(model) if state.global_step == step else None)


def poison_weights(model):
    model.lm_head.weight.data[0, 0] = math.nan


def poison_gradient(model):
    model.model.norm.weight.register_hook(lambda gradient: gradient * math.inf)


@pytest.mark.parametrize("kind", TRAINERS)
@pytest.mark.parametrize(
    ("event", "poison", "message"),
    [
        ("on_step_begin", poison_weights, "The loss of step 3 is not finite.*`learning_rate`"),
        ("on_step_begin", poison_gradient, "The gradient of step 3 is not finite"),
        ("on_optimizer_step", poison_weights, "update of step 3 made the weights non-finite"),
    ],
)
def test_a_non_finite_step_stops_before_it_reaches_a_checkpoint(tiny, kind, event, poison, message):
    with pytest.raises(TrainingError, match=message):
        TRAINERS[kind](tiny, callbacks=[At(event, 2, poison)], **SAVING).train()
    assert [path.name for path in Path("out").glob("checkpoint-*")] == ["checkpoint-2"]
    assert all(each.isfinite().all() for each in load_file("out/checkpoint-2/model.safetensors").values())


def test_float16_weights_are_named_as_the_cause(training, capsys):
    assert main(["sft", "--config", write_recipe("r.yaml", **training, dtype="float16", optim="adamw_torch")]) == 1
    assert "float16 overflows" in capsys.readouterr().err and not list(Path("out").rglob("*.safetensors"))


@pytest.mark.parametrize("kind", TRAINERS)
def test_nothing_of_ours_is_pickled(tiny, kind):
    trainer = TRAINERS[kind](tiny, coverage_verifier=lambda **_: [], max_steps=1, **SAVING)
    trainer.train()
    trainer.save_model()
    archives = [zipfile.ZipFile(path) for path in Path("out").rglob("*.*") if zipfile.is_zipfile(path)]
    assert len(archives) == 5 and not any(b"coverage" in each.read(n) for each in archives for n in each.namelist())
    arguments = torch.load("out/training_args.bin", weights_only=False)
    assert type(arguments) in (SFTConfig, DPOConfig) and arguments.max_steps == 1
    state = json.loads(Path("out/checkpoint-1/trainer_state.json").read_text())
    assert state["stateful_callbacks"]["trl_coverage/settings"]["coverage_num_samples"] == 8


def test_nothing_of_ours_is_pickled_into_a_wandb_artifact(tiny, wandb_folder):
    os.environ.update(WANDB_LOG_MODEL="end", WANDB_DATA_DIR=str(wandb_folder), WANDB_CACHE_DIR=str(wandb_folder))
    TRAINERS["sft"](tiny, max_steps=1, report_to="wandb").train()
    wandb.finish()
    logged = [
        each for record in records(*wandb_folder.glob("offline*/*.wandb")) for each in record.artifact.manifest.contents
    ]
    (pickled,) = [each.local_path for each in logged if each.path == "training_args.bin"]
    assert type(torch.load(pickled, weights_only=False)) is SFTConfig


def test_resuming_a_finished_run_trains_no_further(training):
    run("sft", **training, lr_scheduler_type="constant")
    before = Path("out/model.safetensors").read_bytes()
    run("sft", **training, lr_scheduler_type="constant", resume_from_checkpoint=True)
    assert Path("out/model.safetensors").read_bytes() == before and max(history("out", "loss")) == 4


@pytest.mark.parametrize("change", [["--loss_type", "gem"], ["--learning_rate", "0.1"], ["--max_steps", "3"]])
def test_resuming_with_another_recipe_is_refused(training, capsys, change):
    run("sft", **training, resume_from_checkpoint=True)
    record = Path("out/resolved_recipe.yaml").read_text()
    assert (
        main(["sft", "--config", "recipe.yaml", *change]) == 2 and f"`{change[0][2:]}` was" in capsys.readouterr().err
    )
    assert Path("out/resolved_recipe.yaml").read_text() == record
    assert main(["sft", "--config", "recipe.yaml", "--max_steps", "5", "--logging_steps", "5"]) == 0


def test_resuming_with_an_edited_data_file_is_refused(training, capsys):
    run("sft", **training, resume_from_checkpoint=True)
    longer = ["sft", "--config", "recipe.yaml", "--max_steps", "5"]
    write_jsonl("rows.jsonl", completions(40)[1:])
    assert main(longer) == 2 and "rows.jsonl has changed" in capsys.readouterr().err
    write_jsonl("rows.jsonl", completions(40))
    assert main(longer) == 0


def test_resuming_never_replaces_later_work_unasked(training, capsys):
    run("sft", **training, save_steps=1)
    back = ["sft", "--config", "recipe.yaml", "--resume_from_checkpoint", "out/checkpoint-1", "--max_steps", "2"]
    assert main(back) == 2 and "a later checkpoint, checkpoint-4" in capsys.readouterr().err
    assert main([*back, "--overwrite_output_dir"]) == 0
    assert sorted(path.name for path in Path("out").glob("checkpoint-*")) == ["checkpoint-1", "checkpoint-2"]

    run("sft", **training | {"output_dir": "bare"}, save_strategy="no")
    assert main(["sft", "--config", "recipe.yaml", "--resume_from_checkpoint", "true"]) == 2


@pytest.mark.parametrize("setting", ["save_only_model", "sync_ref_model"])
def test_what_cannot_resume_exactly_is_refused(tiny, setting):
    TRAINERS["dpo"](tiny, max_steps=1, **SAVING, **{setting: True}).train()
    with pytest.raises(SetupError, match=setting):
        TRAINERS["dpo"](tiny, **SAVING, **{setting: True}).train(resume_from_checkpoint=True)


@contextmanager
def disk_full_at(size):
    """The kernel refuses to let any file grow past this size."""
    before = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1][1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before[1])
        signal.signal(signal.SIGXFSZ, before[0])


@pytest.mark.parametrize("more", [["--max_steps", "5"], ["--max_steps", "5", "--save_strategy", "no"]])
def test_a_full_disk_leaves_the_earlier_model_and_checkpoint(training, capsys, more):
    run("sft", **training, save_total_limit=1, resume_from_checkpoint=True)
    kept = {path: path.read_bytes() for path in Path("out").rglob("*.safetensors")}
    with disk_full_at(50_000):
        assert main(["sft", "--config", "recipe.yaml", *more]) == 1
    assert "If the disk is full" in capsys.readouterr().err
    assert len(kept) == 2 and {path: path.read_bytes() for path in kept} == kept and max(history("out", "loss")) == 4


@pytest.mark.parametrize("more", [["--num_samples", "40"], ["--min_precision", "0.01"]])
def test_a_full_disk_leaves_the_earlier_sweep(keys, capsys, more):
    before = sweep(**keys)["points"]
    with disk_full_at(2000):
        assert main(["sweep", "--config", write_recipe("recipe.yaml", **keys), *more]) == 1
    assert "Make room" in capsys.readouterr().err and result()["points"] == before


def test_a_full_temporary_folder_is_named(capsys):
    samples = write_jsonl("samples.jsonl", [{"prompt": "?", "temperature": 1, "text": "a" * 5000, "correct": 1}] * 2000)
    with disk_full_at(50_000):
        assert main(["sweep", "--samples_file", samples]) == 1
    assert "TMPDIR" in capsys.readouterr().err


def test_a_finished_sweep_is_kept_when_its_folder_is_used_again(keys, capsys):
    first = sweep(**keys)
    sweep(**keys)
    assert not Path("out/earlier").exists()
    sweep(**keys | {"num_samples": 5})
    assert (
        result("out/earlier/1")["points"] == first["points"] and Path("out/earlier/1/generation_config.json").exists()
    )
    other = ["--samples_file", "out/samples.jsonl", "--eval_file", keys["eval_file"], "--output_dir", "out"]
    assert main(["sweep", *other]) == 2 and "holds a finished sweep" in capsys.readouterr().err
    assert main(["report", "out", "out/earlier/1", "--output_dir", "out"]) == 2
    Path("out/report.html").touch()
    assert main(["demo", "--output_dir", "out"]) == 2 and "--overwrite_output_dir" in capsys.readouterr().err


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
