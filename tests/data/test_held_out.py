"""`test_split_size` holds out whole prompts."""

import pytest
from datasets import Dataset

from tests.support.commands import write_recipe
from tests.support.data import as_chat, write_jsonl
from trl_coverage.cli.sft import JOB
from trl_coverage.cli.training import read_training_recipe
from trl_coverage.cli.training_data import coverage_prompts, load_splits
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
    wanted = preference_columns({}, ()) if "chosen" in rows[0] else sft_columns({}, "text")
    data = load_file(write_jsonl("a.jsonl", rows), wanted)
    for size, count in [(0.2, 8), (13, 12), (1, 4)]:
        train, held = map(topics, split_prompts(data, size, seed=0))
        assert (len(train), len(held)) == (40 - count, count) and not set(train) & set(held)


@pytest.mark.parametrize("prompts", ["aaaaaaaa", "abcdefgh"])
def test_a_single_prompt_and_unique_prompts_are_split_by_row(prompts):
    data = Dataset.from_list([{"prompt": prompt, "completion": str(at)} for at, prompt in enumerate(prompts)])
    by_row = data.train_test_split(0.25, seed=3)
    assert list(map(list, split_prompts(data, 0.25, seed=3))) == [list(by_row["train"]), list(by_row["test"])]


def loaded(*flags, split_by_row=False, **keys):
    recipe = read_training_recipe(JOB, ["--config", write_recipe("a.yaml", model_name_or_path="m", **keys), *flags])
    assert not recipe.problems
    _, held_out = load_splits(recipe, JOB.columns(recipe), split_by_row)
    return held_out, coverage_prompts(recipe, JOB.columns(recipe), held_out)


@pytest.mark.parametrize(
    "source",
    [{"train_file": "a.jsonl"}, {"dataset_name": "saved"}, {"datasets": [{"path": "json", "data_files": "a.jsonl"}]}],
)
def test_coverage_is_measured_on_the_held_out_prompts(source):
    write_jsonl("a.jsonl", ROWS)
    Dataset.from_list(ROWS).save_to_disk("saved")
    held_out, prompts = loaded(test_split_size=0.2, **source)
    assert {each.content: each.values("topic") for each in prompts[""]} == {
        f"Why {topic}?": [topic] * 4 for topic in topics(held_out)
    }
    by_row = Dataset.from_list(ROWS).train_test_split(0.2, seed=42)["test"]
    assert list(loaded(test_split_size=0.2, split_by_row=True, **source)[0]["completion"]) == list(by_row["completion"])


def test_a_mapping_names_evaluation_sets_and_a_list_is_shards():
    first, second = write_jsonl("1.jsonl", ROWS[:4]), write_jsonl("2.jsonl", ROWS[4:12])
    held_out, prompts = loaded(train_file=first, eval_file={"one": first, "both": [first, second]})
    assert {name: (len(held_out[name]), len(prompts[name])) for name in held_out} == {"one": (4, 1), "both": (12, 3)}
    assert len(loaded("--eval_file", first, second, train_file=first)[0]) == 12
    assert list(loaded("--eval_file", '{"one": "1.jsonl"}', train_file=first)[0]) == ["one"]
