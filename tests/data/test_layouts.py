"""Each layout gives the rows of its clean form, from a file, a named data set, a stream and Python."""

import json
from pathlib import Path

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict

from tests.support.data import write_jsonl
from trl_coverage.data.columns import preference_columns, sft_columns
from trl_coverage.data.files import read_rows
from trl_coverage.data.hub import PLACE, open_splits
from trl_coverage.data.loading import load_file, select_columns, standardised
from trl_coverage.data.prompts import prompts_in_dataset, prompts_in_file
from trl_coverage.errors import SetupError

SFT, DPO = sft_columns({}, "text"), preference_columns({}, ())
S, U, A, B = (
    {"role": role, "content": text}
    for role, text in [("system", "be brief"), ("user", "why?"), ("assistant", "it's so"), ("assistant", "no")]
)
CALL = {"name": "pour", "arguments": {"litres": 1e-12}}
CALLS = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]}
TOOLS = [{"type": "function", "function": {"name": "pour"}}]
PAIR = {"prompt": [U], "chosen": [A], "rejected": [B]}


def said(speaker, value):
    return {"from": speaker, "value": value}


def listed(rows):
    return [{key: value for key, value in row.items() if key != PLACE} for row in rows]


LAYOUTS = {
    "sharegpt": (
        {"system": "be brief", "conversations": [said("Human", "why?"), said("gpt", "it's so")], "id": 7},
        {"messages": [S, U, A]},
    ),
    "sharegpt tools": (
        {
            "conversations": [said("human", "why?"), said("function_call", json.dumps(CALL)), said("observation", "1")],
            "tools": '[{"name": "pour"}]',
        },
        {"messages": [U, CALLS, {"role": "tool", "content": "1"}], "tools": json.dumps(TOOLS)},
    ),
    "sharegpt pair": (
        {"conversations": [said("human", "why?")], "chosen": said("gpt", "it's so"), "rejected": said("gpt", "no")},
        PAIR,
    ),
    "alpaca": ({"instruction": "add", "input": "1 2", "output": "3"}, {"prompt": "add\n\n1 2", "completion": "3"}),
    "dolly": ({"instruction": "add", "context": "", "response": "3"}, {"prompt": "add", "completion": "3"}),
    "alpaca history": (
        {"instruction": "why?", "output": "no", "system": "be brief", "history": [["why?", "it's so"]]},
        {"prompt": [S, U, A, U], "completion": [B]},
    ),
    "openai pair": (
        {"input": {"messages": [U], "tools": TOOLS}, "preferred_output": [A], "non_preferred_output": [B]},
        PAIR | {"tools": json.dumps(TOOLS)},
    ),
    "openai call": (
        {
            "messages": [
                S | {"role": "developer"},
                U,
                {"role": "assistant", "function_call": CALL | {"arguments": '{"litres": 1e-12}'}},
            ]
        },
        {"messages": [S, U, CALLS]},
    ),
    "typed parts": (
        {"messages": [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in (U, A)]},
        {"messages": [U, A]},
    ),
    "implicit pair": ({"chosen": [U, A], "rejected": [U, B], "system": "be brief"}, PAIR | {"prompt": [S, U]}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_clean_form_from_every_source(name):
    row, clean = LAYOUTS[name]
    wanted, data = DPO if "chosen" in clean else SFT, Dataset.from_list([row])
    pd.DataFrame([row]).to_csv("repr.csv")
    data.to_csv("numpy.csv")
    data.to_parquet("a.parquet")
    for path in (write_jsonl("a.jsonl", [row]), "repr.csv", "numpy.csv", "a.parquet"):
        assert listed(load_file(path, wanted)) == [clean], path
    assert listed(select_columns(data, wanted, "name")) == [clean]
    stream = data.to_iterable_dataset()
    for rows in (standardised(data, wanted, ""), standardised(stream, wanted, ""), select_columns(stream, wanted, "")):
        assert next(iter(rows)).items() >= clean.items()
    (prompt,), (expected,) = (prompts_in_file(path, {}) for path in ("a.jsonl", write_jsonl("clean.jsonl", [clean])))
    assert (prompt.id, prompt.references()) == (expected.id, expected.references())


def test_a_late_system_prompt_makes_conversations_of_all_rows():
    rows = [{"q": "why?", "completion": "no"}, {"q": "why?", "completion": "no", "system": "be brief"}]
    loaded = load_file(write_jsonl("a.jsonl", rows), sft_columns({"prompt": "q"}, "text"))
    assert list(loaded["prompt"]) == [each.content for each in prompts_in_file("a.jsonl", {"prompt": "q"})]
    assert list(loaded["prompt"]) == [[U], [S, U]]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"weight": 0.5}, "`weight` is 0.5"),
        ({"context": "a passage"}, "`context` would be left out"),
        ({"label": False}, "undesirable"),
        ({"prompt": [S, U], "system": "be long"}, "`system` differs"),
        ({"completion": [A | {"weight": 0.5}]}, "Only 0 and 1"),
        ({"completion": [A | {"weight": 0}]}, "no answer to train on"),
        ({"prompt": [U | {"content": [{"type": "image_url", "image_url": "a.png"}]}]}, "type `image_url`"),
    ],
)
def test_what_cannot_be_applied_is_refused_with_its_line(more, message):
    row = {"prompt": [U], "completion": [A], "weight": 1, "input": "why", "source": "web"}
    with pytest.raises(SetupError, match=f"a.jsonl, line 2: .*{message}"):
        load_file(write_jsonl("a.jsonl", [row, row | more]), SFT)


def test_an_ignored_column_and_a_clean_data_set_are_left_alone():
    row = {"prompt": "a", "completion": "b"}
    path = write_jsonl("a.jsonl", [row | {"Weight": 3}])
    assert listed(load_file(path, sft_columns({}, "text", ["weight"]))) == [row]
    for data in (Dataset.from_list([row]), Dataset.from_list([{"messages": [U, A]}]), Dataset.from_list([{"x": 1}])):
        assert standardised(data, SFT, "") is data


@pytest.mark.parametrize("cells", [['"Who?"', "a"], ['"Who?" he said', '5" nail'], ['"open', 'said "b"']])
def test_the_quotes_of_a_tsv_stay_as_typed_or_as_pandas_was_given_them(cells):
    rows = [{"prompt": "p", "completion": cell} for cell in cells]
    Path("typed.tsv").write_text("prompt\tcompletion\n" + "".join(f"p\t{cell}\n" for cell in cells))
    pd.DataFrame(rows).to_csv("pandas.tsv", sep="\t", index=False)
    assert listed(load_file("typed.tsv", SFT)) == listed(load_file("pandas.tsv", SFT)) == rows


def test_quotes_that_excel_may_have_added_are_refused():
    Path("a.tsv").write_text('prompt\tcompletion\np\t"yes, sir"\n')
    with pytest.raises(SetupError, match="line 2: the quotes may be text"):
        load_file("a.tsv", SFT)


def test_shards_globs_and_folders():
    rows = [{"prompt": f"00{n}", "completion": "a"} for n in range(11)]
    Path("parts").mkdir()
    shards = [write_jsonl(f"parts/part-{n}.jsonl", [row]) for n, row in enumerate(rows)]
    Dataset.from_list(rows).save_to_disk("saved", num_shards=2)
    for source in (shards, "parts", "parts/*.jsonl", "saved"):
        assert [row for _, row in read_rows(source)] == rows
    for name in ("parts/*.jsonl", "saved"):
        assert listed(select_columns(open_splits(name, None)["train"], SFT, name)) == rows
    assert len(prompts_in_dataset("parts", None, "test", {})) == 11


def test_a_folder_with_splits_trains_on_one_and_evaluates_on_the_other():
    splits = {name: [{"prompt": name, "completion": "1.50"}] for name in ("train", "test")}
    DatasetDict({name: Dataset.from_list(rows) for name, rows in splits.items()}).save_to_disk("saved")
    Path("files").mkdir()
    for name, rows in splits.items():
        pd.DataFrame(rows).to_csv(f"files/{name}.csv", index=False)
    for folder in ("saved", "files"):
        assert listed(load_file(folder, SFT, training=True)) == splits["train"]
        assert listed(load_file(folder, SFT)) == splits["test"]
        assert listed(select_columns(open_splits(folder, None)["test"], SFT, folder)) == splits["test"]
