"""What differs between named data sets, streams and data sets given in Python."""

import pytest
from datasets import Dataset

from tests.support.data import as_chat
from tests.support.saved_files import DPO, SFT, listed
from trl_coverage.data.columns import sft_columns
from trl_coverage.data.hub import PLACE
from trl_coverage.data.loading import select_columns, standardised
from trl_coverage.errors import SetupError

ANSWERS = ["", "a", " ", "b"]
ROWS = {
    "texts": [{"text": text} for text in ANSWERS],
    "completions": [{"prompt": "", "completion": text} for text in ANSWERS],
    "chats": [as_chat({"prompt": "q", "completion": text}) for text in ANSWERS],
    "pairs": [as_chat({"prompt": "q", "chosen": "c", "rejected": text}) for text in ANSWERS],
}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("layout", ROWS)
def test_the_empty_answers_of_a_named_data_set_are_skipped(layout, streaming, caplog):
    rows, spec = ROWS[layout], DPO if layout == "pairs" else SFT
    data = Dataset.from_list(rows)
    kept = list(select_columns(data.to_iterable_dataset() if streaming else data, spec, "name"))
    assert [{key: row[key] for key in rows[0]} for row in kept] == rows[1::2]
    assert [row[PLACE] for row in kept] == ["name, row 2", "name, row 4"]
    assert ("name: rows with an empty answer" if streaming else "name: skipped 2 row(s)") in caplog.text


@pytest.mark.parametrize("streaming", [False, True])
def test_a_named_data_set_without_any_answer_is_refused(streaming):
    data = Dataset.from_list(ROWS["completions"][::2])
    with pytest.raises(SetupError, match="has only empty answers"):
        select_columns(data.to_iterable_dataset() if streaming else data, SFT, "name")


def test_a_named_data_set_needs_the_prompts_of_its_pairs():
    with pytest.raises(SetupError, match="row 1: there is no `prompt`"):
        select_columns(Dataset.from_list([{"question": "q", "chosen": "yes", "rejected": "no"}]), DPO, "name")


def test_a_data_set_given_in_python_keeps_its_rows_and_other_columns():
    data = Dataset.from_list([{"instruction": "q", "output": text, "id": at} for at, text in enumerate(ANSWERS)])
    rows = standardised(data, SFT, "name")
    assert [(row["prompt"], row["completion"], row["id"]) for row in rows] == [
        ("q", text, at) for at, text in enumerate(ANSWERS)
    ]


def test_rows_with_images_keep_their_parts_and_need_trls_layout():
    def parts(role, text):
        return [{"role": role, "content": [{"type": "text", "text": text}]}]

    rows = [{"q": parts("user", "q"), "completion": parts("assistant", text), "images": ["a.png"]} for text in ANSWERS]
    spec = sft_columns({"prompt": "q"}, "text")
    assert listed(select_columns(Dataset.from_list(rows), spec, "name")) == [
        {"prompt": row["q"], "completion": row["completion"], "images": ["a.png"]} for row in rows[1::2]
    ]
    with pytest.raises(SetupError, match="row 1: rows with images must be in TRL's own layout"):
        select_columns(Dataset.from_list([rows[1] | {"system": "be brief"}]), spec, "name")


def test_a_stray_text_does_not_reach_trl_beside_a_completion():
    row = {"prompt": "a", "completion": "b"}
    assert listed(standardised(Dataset.from_list([row | {"text": "ab"}]), SFT, "name")) == [row]


def test_tool_calls_given_in_python_lose_the_fields_that_arrow_filled_in():
    def row(**arguments):
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        return {"messages": [{"role": "assistant", "content": "", "tool_calls": [call]}]}

    rows = [row(x=1), row(y="a")]
    assert listed(standardised(Dataset.from_list(rows), SFT, "name")) == rows


def test_a_late_system_prompt_makes_conversations_of_a_stream():
    rows = [{"prompt": "a", "completion": "b", "system": system} for system in ("", "be brief")]
    stream = select_columns(Dataset.from_list(rows).to_iterable_dataset(), SFT, "name")
    assert [[turn["role"] for turn in row["prompt"]] for row in stream] == [["user"], ["system", "user"]]
