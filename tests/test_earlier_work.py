"""Neither a full disk nor a later command costs what a folder already holds."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import history, run, write_recipe
from tests.support.data import write_jsonl
from tests.support.safeguards import four_steps
from tests.support.sweeps import result, sweep
from trl_coverage.cli.main import main


@pytest.fixture
def training(tiny):
    return four_steps(tiny)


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
