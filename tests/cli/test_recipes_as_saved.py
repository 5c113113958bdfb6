"""A recipe gives the same settings however it was saved."""

import gzip
from pathlib import Path

import pytest

from tests.support.saved_files import save
from trl_coverage.cli.recipe_file import read_recipe
from trl_coverage.errors import SetupError

RECIPE = 'run_name: 007\nlearning_rate: 5e-7\nstop: ["\\n"]\nprompt_template: |\n  a\n  b\n'


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff\r\n" + RECIPE.replace("\n", "\r\n"),
        RECIPE.replace(": ", ":\t").replace("007", "007\t"),
        RECIPE.replace("run_name", "Run Name").replace("learning_rate", "learning-rate "),
        gzip.compress(RECIPE.encode(), mtime=0),
    ],
    ids=["windows", "tabs", "keys", "gzip"],
)
def test_recipes(content):
    expected = {"run_name": "007", "learning_rate": "5e-7", "stop": ["\n"], "prompt_template": "a\nb\n"}
    assert read_recipe(Path(save("a.yaml", content))) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: \xe9", r"a\.yaml, line 2 is not UTF-8"),
        (b"a:\n\t- 1", r"a\.yaml is not valid YAML.*line 2"),
        (b"a: 1\nb: [1,", r"a\.yaml is not valid YAML.*line"),
        (b"seed: 1\nSeed: 2", "sets `seed` more than once"),
    ],
)
def test_a_broken_recipe_is_explained(content, message):
    Path("a.yaml").write_bytes(content)
    with pytest.raises(SetupError, match=message):
        read_recipe(Path("a.yaml"))
