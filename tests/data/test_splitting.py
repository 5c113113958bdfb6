"""`test_split_size` holds out whole prompts."""

import pytest
from datasets import Dataset

from tests.support.data import as_chat, write_jsonl
from tests.support.saved_files import SFT
from trl_coverage.data.columns import preference_columns, sft_columns
from trl_coverage.data.hub import PLACE
from trl_coverage.data.loading import load_file
from trl_coverage.data.splitting import split_prompts

STARTS = ["It is", "They are", "So", "Yes. It is"]
ROWS = [{"prompt": f"Why {p}?", "completion": f" {start} {p}", "topic": p} for p in range(10) for start in STARTS]


def whole(row, end=""):
    chat = as_chat(row | {"completion": row["completion"] + end})
    return chat["prompt"] + chat["completion"]


LAYOUTS = {
    "completions": lambda row: row,
    "spaced": lambda row: row | {"prompt": row["prompt"] + " " * len(row["completion"])},
    "messages": lambda row: {"messages": whole(row)},
    "follow-ups": lambda row: {"messages": whole(row) + whole(row)},
    "few-shot": lambda row: {"messages": whole(ROWS[0]) + whole(row)},
    "texts": lambda row: {"text": row["prompt"]},
    "labels": lambda row: {"input_ids": [row["topic"], len(row["completion"])], "labels": [-100, 1]},
    "masks": lambda row: {"input_ids": [row["topic"], len(row["completion"])], "completion_mask": [0, 1]},
    "pairs": lambda row: {"prompt": row["prompt"], "chosen": row["completion"], "rejected": "no"},
    "implicit chats": lambda row: {"chosen": whole(row), "rejected": whole(row, " not")},
    "implicit texts": lambda row: {
        side: f"Answer me. {row['prompt']}{row['completion']} {side}" for side in ("chosen", "rejected")
    },
}


def topics(split):
    return [(int(place.rpartition(" ")[2]) - 1) // 4 for place in split[PLACE]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_prompt_is_on_both_sides(layout):
    rows = list(map(LAYOUTS[layout], ROWS))
    spec = preference_columns({}, ()) if "chosen" in rows[0] else sft_columns({}, "text")
    data = load_file(write_jsonl("a.jsonl", rows), spec)
    for size, count in [(0.2, 8), (13, 12), (1, 4)]:
        train, held = map(topics, split_prompts(data, size, seed=0))
        assert (len(train), len(held)) == (40 - count, count) and not set(train) & set(held)


@pytest.mark.parametrize("prompts", ["aaaaaaaa", "abcdefgh"])
def test_a_single_prompt_and_unique_prompts_are_split_by_row(prompts):
    data = Dataset.from_list([{"prompt": prompt, "completion": str(at)} for at, prompt in enumerate(prompts)])
    by_row = data.train_test_split(0.25, seed=3)
    assert list(map(list, split_prompts(data, 0.25, seed=3))) == [list(by_row["train"]), list(by_row["test"])]


def test_conversations_that_open_alike_stay_together():
    rows = [
        {"messages": whole(ROWS[at - at % 4] | {"completion": str(at)}) + whole(row)} for at, row in enumerate(ROWS)
    ]
    train, held = map(topics, split_prompts(load_file(write_jsonl("a.jsonl", rows), SFT), 0.2, seed=0))
    assert len(held) == 8 and not set(train) & set(held)


def test_the_seed_chooses_the_held_out_prompts():
    data = Dataset.from_list(ROWS)
    first, again, other = (set(split_prompts(data, 0.3, seed)[1]["prompt"]) for seed in (0, 0, 1))
    assert first == again != other
