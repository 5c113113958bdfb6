"""A table of samples gives one result however it was saved."""

import pytest

from tests.support.saved_files import SAVED, TEXTS, save, table
from tests.support.sweeps import sweep

SAMPLES = [["prompt", "temperature", "text", "correct", "finish_reason"]] + [
    [prompt, t, text, str(n < at), "stop" if n else "length"]
    for at, prompt in enumerate(TEXTS)
    for t in ("0.5", "1")
    for n, text in enumerate(TEXTS)
]


@pytest.mark.parametrize("how", SAVED)
def test_samples(how):
    clean = sweep(samples_file=save("a.csv", table(SAMPLES)), output_dir="a")
    saved = sweep(samples_file=save("b.csv", SAVED[how](SAMPLES)), output_dir="b")
    assert saved["points"] == clean["points"] and "cut_off" in clean["points"][0]["figures"]
    assert saved["examples"] == clean["examples"] and set(saved["examples"][0]["texts"]) <= set(TEXTS)
