"""Prompts, samples and recipes give one result however they were saved. Training data is in test_data_files.py."""

import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.sweeps import sweep
from trl_coverage.cli.recipe_file import read_recipe
from trl_coverage.data.prompts import prompts_in_file
from trl_coverage.errors import SetupError

TEXTS = ["007", "NA", "null", "1.50", "2020-01-01", "é, ;\n"]
PROMPTS = [["prompt", "answers"], *([text, text] for text in TEXTS)]
SAMPLES = [["prompt", "temperature", "text", "correct", "finish_reason"]] + [
    [prompt, t, text, str(n < at), "stop" if n else "length"]
    for at, prompt in enumerate(TEXTS)
    for t in ("0.5", "1")
    for n, text in enumerate(TEXTS)
]
RECIPE = 'run_name: 007\nlearning_rate: 5e-7\nstop: ["\\n"]\nprompt_template: |\n  a\n  b\n'


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


SAVED = {
    "windows": lambda rows: "\ufeff" + table(rows).replace("\n", "\r\n"),
    "old mac": lambda rows: table(rows).replace("\n", "\r"),
    "gaps": lambda rows: "\n" + table([[""] * 2, rows[0], [""] * len(rows[0]), [], *rows[1:], [" "] * 2]),
    "semicolons": lambda rows: table(rows, ";"),
    "tabs": lambda rows: table(rows, "\t"),
    "headers": lambda rows: table([[f" {name.replace('_', ' ').title()}" for name in rows[0]], *rows[1:]], ";"),
    "extra columns": lambda rows: table([[n or "", *row, "note"] for n, row in enumerate(rows)]),
    "gzip": lambda rows: gzip.compress(table(rows).encode()),
}


def save(stem, content):
    path = Path(f"{stem}.gz" if isinstance(content, bytes) else stem)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


@pytest.mark.parametrize("how", SAVED)
def test_prompts(how):
    prompts = prompts_in_file(save("a.csv", SAVED[how](PROMPTS)), {})
    assert [(each.content, each.aliases()) for each in prompts] == [(text, [text]) for text in TEXTS]


@pytest.mark.parametrize("how", SAVED)
def test_samples(how):
    clean = sweep(samples_file=save("a.csv", table(SAMPLES)), output_dir="a")
    saved = sweep(samples_file=save("b.csv", SAVED[how](SAMPLES)), output_dir="b")
    assert saved["points"] == clean["points"] and "cut_off" in clean["points"][0]["figures"]
    assert saved["examples"] == clean["examples"] and set(saved["examples"][0]["texts"]) <= set(TEXTS)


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


def test_what_is_skipped_is_counted(caplog):
    prompts = prompts_in_file(save("a.csv", "prompt,completion\na,b\n,\na,\n , \n"), {})
    assert prompts[0].references() == ["b"]
    assert "Skipped 2 empty row(s). The first is a.csv, line 3." in caplog.text
    assert "1 row(s) have an empty completion, which is no reference. The first is a.csv, line 4." in caplog.text


@pytest.mark.parametrize(
    "answers",
    [["O'Neal", "Shaq"], ["a long alias " * 5, 'another "one" ' * 5], ["a' 'b"], ["[0, 1]"], ["1945", "1946"]],
)
def test_aliases_survive_every_way_of_writing_a_list_into_a_cell(answers):
    cells = [json.dumps(answers), repr(answers), str(np.array(answers)), repr({"text": answers})]
    cells.append(repr({"text": np.array(answers, object), "answer_start": np.array([1], "int32")}))  # SQuAD's `to_csv`
    path = save("a.csv", table([["prompt", "answers"], *enumerate(cells)]))
    assert [each.aliases() for each in prompts_in_file(path, {})] == [answers] * 5


@pytest.mark.parametrize("cell", ["[1945, 1946]", "['a' ... 'z']", "{'text': array(['a', ..., 'z'], dtype=object)}"])
def test_a_cell_that_may_or_may_not_be_a_list_is_refused(cell):
    with pytest.raises(SetupError, match=r"a\.csv, line 2: .*JSON"):
        prompts_in_file(save("a.csv", table([["prompt", "answers"], ["q", cell]])), {})[0].aliases()


def test_stray_separators_and_quotes_never_pass_in_silence():
    assert len(prompts_in_file(save("a.csv", "prompt,note,note\na,,,\nb,,,\n"), {})) == 2
    for text, message in [
        ("prompt,text,note\na,b,\nHello, world,Hi,\n", "line 3: 4 fields"),
        ("prompt,prompt\na,b", "could be"),
    ]:
        with pytest.raises(SetupError, match=message):
            prompts_in_file(save("a.csv", text), {})
    with pytest.raises(SetupError, match="line 2: the quotes may be text"):
        prompts_in_file(save("a.tsv", 'prompt\ttext\na\t"b\nc\td"\n'), {})
