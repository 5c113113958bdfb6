"""Each layout gives the rows of its clean form, from a file, a named data set, a stream and Python."""

import json

import pandas as pd
import pytest
from datasets import Dataset

from tests.support.data import write_jsonl
from tests.support.saved_files import DPO, SFT, listed
from tests.support.training import IS_OLDEST_TRL
from trl_coverage.data.columns import preference_columns, sft_columns
from trl_coverage.data.loading import load_file, select_columns, standardised
from trl_coverage.data.prompts import prompts_in_file
from trl_coverage.errors import SetupError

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
    spec, data = DPO if "chosen" in clean else SFT, Dataset.from_list([row])
    pd.DataFrame([row]).to_csv("repr.csv")
    data.to_csv("numpy.csv")
    data.to_parquet("a.parquet")
    sorts_keys = IS_OLDEST_TRL and "tools" in row  # the oldest set does so as it writes the file
    for path in (write_jsonl("a.jsonl", [row]), "repr.csv", "a.parquet", *["numpy.csv"] * (not sorts_keys)):
        assert listed(load_file(path, spec)) == [clean], path
    assert listed(select_columns(data, spec, "name")) == [clean]
    stream = data.to_iterable_dataset()
    for rows in (standardised(data, spec, ""), standardised(stream, spec, ""), select_columns(stream, spec, "")):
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


def test_a_prompt_beside_a_lone_text_must_be_part_of_it():
    whole = {"prompt": "why?", "text": "why? because"}
    assert listed(load_file(write_jsonl("a.jsonl", [whole]), SFT)) == [{"text": "why? because"}]
    with pytest.raises(SetupError, match="`prompt` would be left out"):
        load_file(write_jsonl("b.jsonl", [whole | {"text": "because"}]), SFT)


def test_an_ignored_column_and_a_clean_data_set_are_left_alone():
    row = {"prompt": "a", "completion": "b"}
    path = write_jsonl("a.jsonl", [row | {"Weight": 3}])
    assert listed(load_file(path, sft_columns({}, "text", ["weight"]))) == [row]
    for data in (Dataset.from_list([row]), Dataset.from_list([{"messages": [U, A]}]), Dataset.from_list([{"x": 1}])):
        assert standardised(data, SFT, "") is data


def test_a_pair_does_not_repeat_its_prompt():
    row = {"prompt": [U], "chosen": [U, A], "rejected": [U, B]}
    assert listed(load_file(write_jsonl("a.jsonl", [row]), DPO)) == [PAIR]


def test_a_system_prompt_that_the_row_holds_is_not_added_again():
    row = {"messages": [S, U, A], "system": "be  brief"}
    assert listed(load_file(write_jsonl("a.jsonl", [row]), SFT)) == [{"messages": [S, U, A]}]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"chosen": [A | {"weight": 0}]}, "compared whole"),
        ({"chosen": [U], "rejected": [U, B]}, "two responses"),
        ({"rejected": [B | {"content": " "}]}, "`rejected` ends in an empty answer"),
        ({"reward": "inf"}, "`reward` must be a finite number"),
        ({"history": [["only a question"]]}, "`history` must be a list of turns"),
    ],
)
def test_a_pair_that_cannot_be_compared_is_refused(more, message):
    with pytest.raises(SetupError, match=f"line 1: .*{message}"):
        load_file(write_jsonl("a.jsonl", [PAIR | {"reward": 1} | more]), preference_columns({}, ["reward"]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "a", "completion": "b", "tools": TOOLS}, "`tools` needs conversations"),
        ({"text": "a", "output": "b"}, "`output` would be left out"),
    ],
)
def test_plain_text_does_not_lose_a_column(row, message):
    with pytest.raises(SetupError, match=message):
        load_file(write_jsonl("a.jsonl", [row]), SFT)


def test_the_fields_that_arrow_fills_in_stay_out_of_tool_calls():
    calls = [CALL, {"name": "wait", "arguments": {"days": 2}}]
    rows = [{"messages": [U, CALLS | {"tool_calls": [{"type": "function", "function": call}]}]} for call in calls]
    pd.DataFrame(rows).to_parquet("a.parquet")
    assert listed(load_file("a.parquet", SFT)) == rows
