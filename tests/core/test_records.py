"""Stored records come back as they were written, or are refused in plain words."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.data import ROOT
from trl_coverage.core.output_folder import MANIFEST
from trl_coverage.core.prompt_format import record_format, recorded_format
from trl_coverage.errors import SetupError

STORED = ROOT / "tests/formats/v1"
STAMP = {"format": "trl_coverage.manifest", "version": 1}


def test_what_is_written_equals_the_stored_samples_to_the_byte():
    assert MANIFEST.text(MANIFEST.read(STORED / "manifest")) == (STORED / "manifest" / MANIFEST.name).read_text()
    record_format(Path("new"), recorded_format(str(STORED / "trained"), None))
    assert Path("new/prompt_format.json").read_text() == (STORED / "trained/prompt_format.json").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "was not written by trl-coverage"),
        (STAMP | {"format": "trl_coverage.run"}, "was not written by trl-coverage"),
        ({"format": STAMP["format"]}, "has format None"),
        (STAMP, "is damaged at files"),
        (STAMP | {"files": {"a": {"writer": "nobody"}}}, r"is damaged at files\.a\.writer"),
    ],
)
def test_a_damaged_record_is_refused(content, message):
    Path(MANIFEST.name).write_text(json.dumps(content))
    with pytest.raises(SetupError, match=message):
        MANIFEST.read(Path())


def test_an_unknown_prompt_format_is_refused_and_a_missing_one_is_none():
    path = Path(shutil.copytree(STORED / "trained", "model"), "prompt_format.json")
    path.write_text(path.read_text().replace('"chat"', '"chatty"'))
    with pytest.raises(SetupError, match="damaged at prompt_format"):
        recorded_format("model", None)
    path.unlink()
    assert recorded_format("model", None) is None
