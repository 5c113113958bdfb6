"""Local files reach the trainer as typed, or fail with the file, the row and the cause."""

import csv
import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import as_chat, write_jsonl
from tests.support.saved_files import DPO, SFT, listed
from trl_coverage.data.columns import preference_columns
from trl_coverage.data.files import read_rows
from trl_coverage.data.loading import load_file, select_columns
from trl_coverage.errors import SetupError

TEXTS = ["007", "NA", "null", "1.50", "2020-01-01", ' a, "b";\tc\nd é', "=1+1"]
ROWS = [{"prompt": text, "completion": text} for text in TEXTS]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def as_csv(rows, header=("prompt", "completion"), **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows([header, *(row.values() for row in rows)])
    return text.getvalue()


def load(name, content, spec=SFT):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return listed(load_file(Path(name), spec))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL),
        ("a.JSONL", "\ufeff\n" + JSONL.replace("\n", "\r\n\r\n")),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)),
        ("a.json", JSONL),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.csv", as_csv(ROWS)),
        ("a.csv", "\ufeff" + as_csv(ROWS).replace("\n", "\r\n") + ",\r\n\r\n"),
        ("a.csv", as_csv(ROWS, (" Prompt", "COMPLETION "), delimiter=";")),
        ("a.csv", as_csv(ROWS, quoting=csv.QUOTE_ALL).replace('","', '", "')),
        ("a.csv", as_csv([row | {"text": "stray"} for row in ROWS], ("prompt", "completion", "text"))),
        ("a.jsonl", JSONL.replace("}", ', "labels": [1]}')),
        ("a.tsv", as_csv(ROWS, delimiter="\t")),
    ],
    ids=range(12),
)
def test_text_stays_text_however_the_file_was_saved(name, content):
    assert load(name, content) == ROWS


def test_parquet():
    Dataset.from_list(ROWS).to_parquet("a.parquet")
    assert listed(load_file(Path("a.parquet"), SFT)) == ROWS


@given(st.text("a0 ,;\t\n\"'\\é\u2028\x85\x0c😀"), st.sampled_from(",;\t"))
def test_any_text_survives_csv(tmp_path_factory, text, delimiter):
    path, rows = tmp_path_factory.getbasetemp() / "any.csv", [{"prompt": text, "completion": "x"}]
    path.write_bytes(as_csv(rows, delimiter=delimiter).encode())
    assert [row for _, row in read_rows(path)] == rows


def test_messages_keep_their_text_and_late_fields():
    plain = [as_chat({"prompt": "2020-01-01", "completion": "007"})] * 1001
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "f", "arguments": {"x": 1.25}}]}
    late = plain[0] | {"completion": [call], "tools": [{"name": "f"}]}
    rows = listed(load_file(write_jsonl("a.jsonl", [*plain, late]), SFT))
    assert rows[0] == plain[0] | {"tools": "[]"}
    assert rows[-1] == late | {"tools": '[{"name": "f"}]'}


def test_an_edited_file_is_read_again():
    assert [load("a.csv", f"text\n{text}\n") for text in "ab"] == [[{"text": "a"}], [{"text": "b"}]]


def test_renamed_columns_and_rewards():
    spec = preference_columns({"prompt": "q", "chosen": "rejected", "rejected": "chosen"}, ["up", "down"])
    rows = load("a.csv", "q,chosen,rejected,up,down\nx,1,2,7.5,-1\n", spec)
    assert rows == [{"prompt": "x", "chosen": "2", "rejected": "1", "up": 7.5, "down": -1}]


def test_a_text_prompt_beside_whole_conversations_is_left_out():
    """The layout of UltraChat and UltraFeedback, which TRL misreads."""
    chat = as_chat({"prompt": "a", "chosen": "b", "rejected": "c"})
    whole = {side: chat["prompt"] + chat[side] for side in ("chosen", "rejected")}
    data = Dataset.from_list([{"prompt": "a", "messages": whole["chosen"], **whole}])
    assert listed(select_columns(data, DPO, "name")) == [chat]
    assert listed(select_columns(data, SFT, "name")) == [{"messages": whole["chosen"]}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "x", "must end in"),
        ("a.jsonl", "", "no rows"),
        ("a.csv", "prompt,completion\n", "no rows"),
        ("a.jsonl", JSONL[:-9], "a.jsonl, line 7: not valid JSON"),
        ("a.jsonl", JSONL + "[1]", "line 8: expected an object"),
        ("a.jsonl", JSONL + '{"prompt": "a"}', "line 8: `completion` is missing"),
        ("a.jsonl", JSONL + '{"prompt": "a", "completion": 7}', "line 8: `completion` must be text"),
        ("a.jsonl", json.dumps(as_chat(ROWS[0]) | {"completion": 7}), "`completion` must be a list of messages"),
        ("a.csv", 'prompt,completion\n"a\nb",c\nd,\n', "line 4: `completion` is empty"),
        ("a.jsonl", json.dumps({"messages": [{"role": "user", "text": "a"}]}), "with a `role` and `content`"),
        ("a.csv", "prompt,completion\na,b,c\n", "line 2: 3 fields"),
        ("a.csv", 'prompt,completion\na,"b\nc,d\n', "line 2: not valid CSV"),
        ("a.csv", "My data\nprompt,completion\na,b\n", "header must be the first line"),
        ("a.csv", "mr,ref\na,b\n", r"\['mr', 'ref'\].*`prompt_column`, `completion_column`"),
        ("a.csv", "prompt,completion\né,b\n".encode("cp1252"), "a.csv, line 2 is not UTF-8"),
        ("a.csv", "prompt,completion\na,b\n".encode("utf-16-le"), "line 1 is not UTF-8"),
        ("a.csv", "My data,,\n,,\nprompt,completion,id\na,b,1\n", "line 1: 'My data,,' names one column.*title"),
        ("a.csv", "My data\nprompt;completion\na;b\n", r"\['My data'\] \(if that is a title"),
        ("a.csv", "Exported 1 May, 2020\nprompt,completion,id\na,b,1\n", "header on line 1.*no title above"),
        ("a.csv", "prompt,completion\na,b\nc", "line 3: 1 fields.*cut off"),
        ("a.csv", "Prompt,PROMPT,completion\na,b,c\n", "could be `prompt`"),
        ("a.csv.gz", gzip.compress(as_csv(ROWS).encode())[:-12], "cut off or damaged"),
        ("a.jsonl", JSONL + '{"prompt": "a", "completion": "\\ud83d"}', "line 8: .* half of a character"),
        ("a.jsonl", json.dumps(as_chat({"prompt": "a", "completion": " "})), "line 1: `completion` ends in an empty"),
        ("a.csv", "prompt,completion\na,b\n".encode("utf-16"), "not UTF-8"),
        ("a.parquet", "not parquet", "cannot be read"),
        ("a.jsonl", json.dumps(as_chat({"prompt": None, "completion": "a"})), "line 1: `prompt` .* `content` is null"),
    ],
    ids=range(27),
)
def test_a_broken_file_is_explained(name, content, message):
    with pytest.raises(SetupError, match=message):
        load(name, content)


def test_a_prompt_column_under_another_name_is_not_silently_dropped():
    with pytest.raises(SetupError, match="prompt_column"):
        load("a.csv", "question,chosen,rejected\nq,It is yes,It is no\nr,yes,no\n", DPO)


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
