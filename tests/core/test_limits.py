"""Input past a stated limit is refused before any work, and text never drives the terminal."""

import gzip
import shutil
from pathlib import Path

import pytest

from tests.support.data import ROOT, write_jsonl
from tests.support.sweeps import QUESTIONS, fails
from trl_coverage import sample
from trl_coverage.cli.main import main
from trl_coverage.core import limits
from trl_coverage.data.files import read_rows
from trl_coverage.errors import SetupError


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz"])
def test_a_row_past_the_limit(name):
    Path(name).write_bytes(gzip.compress(b"\n" + b"x" * (limits.LONGEST_ROW + 1), compresslevel=1))
    with pytest.raises(SetupError, match="line 2 is longer than the limit of 16,777,216"):
        list(read_rows(Path(name)))


def test_a_csv_cell_past_the_limit_over_many_lines():
    Path("a.csv").write_text('text\n"' + ("x" * 2**20 + "\n") * 17)
    with pytest.raises(SetupError, match=r"line 2: .*larger than field limit"):
        list(read_rows(Path("a.csv")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"temperatures": [n / 100 for n in range(101)]}, "the limit is 100"),
        ({"num_samples": 1_000_001}, "at most 1,000,000"),
        ({"num_samples": 1_000_000, "num_blocks": 5}, "480,000,000 samples in all"),
        ({"num_blocks": 10**12}, "samples in all"),
    ],
)
def test_a_sweep_past_a_limit_is_refused_before_the_weights_load(keys, capsys, change, message):
    model = shutil.copytree(keys["model_name_or_path"], "model", ignore=shutil.ignore_patterns("*.safetensors"))
    assert message in fails(capsys, **keys | change | {"model_name_or_path": model})


def test_the_sampler_has_the_same_limits():
    with pytest.raises(SetupError, match="samples in all"):
        sample(None, None, ["a"] * 101, num_samples=10**6)


def test_a_samples_file_with_a_temperature_on_every_row(capsys):
    rows = [{"prompt": "a", "temperature": n / 1000, "text": "b", "correct": True} for n in range(500)]
    assert "line 101: the limit is 100 temperatures" in fails(capsys, samples_file=write_jsonl("a.jsonl", rows))


def test_too_many_reference_texts(keys, capsys, minilm):
    rows = write_jsonl("a.jsonl", [{"prompt": "a", "references": list(map(str, range(5001)))}])
    assert "the limit is 5,000" in fails(capsys, **keys | {"eval_file": rows}, embedding_model=minilm)


def test_the_manual_states_every_limit():
    page = (ROOT / "docs/reference/limits.md").read_text()
    assert [name for name, value in vars(limits).items() if name.isupper() and f"| {value:,} " not in page] == []


def test_an_error_cannot_drive_the_terminal(keys, capsys):
    rows = write_jsonl("a\x1b[2J.jsonl", [QUESTIONS[0], {"x": 1}])
    assert main(["sweep", "--model_name_or_path", keys["model_name_or_path"], "--eval_file", rows]) == 2
    message = capsys.readouterr().err
    assert "a\\x1b[2J.jsonl, line 2" in message and "\x1b" not in message
