"""A run replaces and deletes only what a run wrote, and one command at a time writes to a folder."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import refusal, run
from tests.support.data import ROOT, completions
from tests.support.models import save_tiny_model
from tests.support.quiz import quiz_keys
from tests.support.runs import as_first_release_left_it, contents, training_keys
from tests.support.sweeps import sweep
from tests.support.training import sft
from trl_coverage import CalibrationConfig, calibrate
from trl_coverage.cli.main import main
from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.errors import SetupError

HOLD_LOCK = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_a_file_in_the_way_is_refused_before_any_work(tiny, keys, capsys):
    clashes = {
        "sft": (
            training_keys(tiny),
            ["README.md", "tokenizer.json", "model.safetensors", "checkpoint-9/a", "run.json"],
        ),
        "sweep": (keys, ["results.json", "report.html", "frontier.png", "generation_config.json", "sweep.json"]),
        "calibrate": (quiz_keys(tiny), ["calibration.json", "reliability.png"]),
    }
    for command, (settings, names) in clashes.items():
        for name in names:
            put(f"out/{name}")
            assert name in refusal(capsys, command, "--overwrite_output_dir", **settings)
            assert contents() == {name: b"mine"}
            shutil.rmtree("out")


@pytest.mark.parametrize("older", [False, True], ids=["today", "first_release"])
def test_overwriting_keeps_the_users_files_and_edits(tiny, capsys, older):
    keys = training_keys(tiny, max_steps=2, save_strategy="steps", save_total_limit=1)
    run("sft", **keys, use_peft=True)
    if older:
        as_first_release_left_it()
    mine = ["ref/notes.txt", "model_best.safetensors", "checkpoint-best/config.json", "checkpoint-1-copy/a"]
    for name in mine:
        put(f"out/{name}")
    card = Path("out/README.md").read_text() + "My notes."
    put("out/README.md", card)
    again = keys | {"max_steps": 3, "save_steps": 1, "overwrite_output_dir": True}
    if not older:
        assert "README.md" in refusal(capsys, "sft", **again)
        Path("out/README.md").rename("out/card.md")
    run("sft", **again)
    after = contents()
    assert [after[name] for name in mine] == [b"mine"] * 4 and card.encode() in after.values()
    assert "model.safetensors" in after and not any(name.startswith(("adapter", "checkpoint-2")) for name in after)


def test_a_trainer_keeps_the_users_files(tiny):
    for name in ("README.md", "config.json", "checkpoint-best/a"):
        put(f"out/{name}", name)
    best = {"eval_dataset": completions(2), "eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True}
    trainer = sft(tiny, completions(24), save_strategy="steps", save_steps=1, save_total_limit=1, **best)
    trainer.train()
    trainer.save_model()
    after = contents()
    assert (after["README.md"], after["set_aside/1/config.json"]) == (b"README.md", b"config.json")
    left = {path.name for path in Path("out").glob("checkpoint-*")}
    assert left == {"checkpoint-best", Path(trainer.state.best_model_checkpoint).name}


def test_a_study_keeps_an_edited_file_and_its_own_input(keys):
    sweep(**keys)
    put("out/generation_config.json")
    with pytest.raises(SetupError, match=r"generation_config\.json"):
        sweep(**keys, overwrite_output_dir=True)
    reading = {"model_name_or_path": keys["model_name_or_path"], "output_dir": "read", "num_prompts": 2}
    sweep(**reading, samples_file="out/samples.jsonl", eval_file=keys["eval_file"])
    with pytest.raises(SetupError, match=r"features\.jsonl is an input"):
        sweep(**reading, samples_file="read/features.jsonl", overwrite_output_dir=True)


def test_a_report_replaces_its_own_earlier_files_alone(capsys):
    shutil.copytree(ROOT / "tests/formats/v1", ".", dirs_exist_ok=True)
    assert main(["report", "dpo", "--output_dir", "out"]) == 0
    as_first_release_left_it()
    put("out/frontier.png")
    assert main(["report", "sweep", "--output_dir", "out"]) == 2 and "frontier.png" in capsys.readouterr().err
    assert main(["report", "calibration", "--output_dir", "out"]) == 0
    assert contents()["frontier.png"] == b"mine" and "drift.png" not in contents()


def test_the_demo_keeps_a_references_file_of_the_users():
    put("out/references.jsonl")
    assert main(["demo", "--output_dir", "out"]) == 2 and contents() == {"references.jsonl": b"mine"}


def test_calibrating_leaves_the_models_folder_alone():
    before = contents(model := save_tiny_model("model"))
    calibrate(CalibrationConfig(**quiz_keys(model)))
    assert contents(model) == before and "calibration.json" in contents()


def test_a_folder_in_use_is_refused_until_its_holder_dies(tiny, keys, capsys):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_LOCK, "out/.trl_coverage.lock"], **pipes) as holder:
        holder.stdout.readline()
        for command, settings in {"sft": training_keys(tiny), "sweep": keys, "calibrate": quiz_keys(tiny)}.items():
            assert "another command is writing to out" in refusal(capsys, command, **settings)
        assert main(["demo", "--output_dir", "out"]) == 2
        assert main(["report", str(ROOT / "tests/formats/v1/dpo"), "--output_dir", "out"]) == 2
        with pytest.raises(SetupError, match="another command"):
            sft(tiny, completions(4), save_strategy="epoch").train()
        holder.kill()
    sweep(**keys)


@pytest.mark.skipif(not Path("/proc/self").is_dir(), reason="needs a folder that even root cannot write to")
def test_a_read_only_folder_is_named(tiny, keys, capsys):
    for command, settings in {"sft": training_keys(tiny), "sweep": keys}.items():
        assert "/proc cannot be written to" in refusal(capsys, command, **settings | {"output_dir": "/proc"})
    assert main(["demo", "--output_dir", "/proc/demo"]) == 2


def test_one_kind_of_run_leaves_the_files_of_another():
    study, report = OutputFolder(Path("out"), "study"), OutputFolder(Path("out"), "report")
    study.write("a", "the study's")
    report.remove("a")
    assert (study.own(), report.foreign("a")) == (["a"], ["a"])
    report.write("a", "the report's")
    assert (contents()["a"], contents()["set_aside/1/a"]) == (b"the report's", b"the study's")


def test_a_draft_that_fails_changes_nothing():
    output = OutputFolder(Path("out"), "study")
    output.write("a", "old")
    before = contents()
    with pytest.raises(ZeroDivisionError), output.drafting() as draft:
        (draft / "a").write_text("new")
        raise ZeroDivisionError
    assert contents() == before


def test_a_manifest_of_the_first_version_tells_our_file_from_an_edited_one():
    output = OutputFolder(Path(shutil.copytree(ROOT / "tests/formats/v1/manifest", "out")), "study")
    assert output.own() == ["generation_config.json"]
    put("out/generation_config.json")
    assert output.own() == []
