"""The data that a training recipe's keys name."""

import pytest
from datasets import Dataset

from tests.support.commands import run, write_recipe
from tests.support.data import shared_file, write_jsonl
from trl_coverage.cli.sft import JOB
from trl_coverage.cli.training import read_training_recipe
from trl_coverage.cli.training_data import coverage_prompts, load_splits
from trl_coverage.data.columns import sft_columns
from trl_coverage.data.loading import load_file

ROWS = [{"prompt": f"Why {p}?", "completion": f" So {n}", "topic": p} for p in range(10) for n in range(4)]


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
        row["prompt"]: [row["topic"]] * 4 for row in ROWS if row["prompt"] in held_out["prompt"]
    }
    assert len(prompts[""]) == 2
    by_row = Dataset.from_list(ROWS).train_test_split(0.2, seed=42)["test"]
    assert list(loaded(test_split_size=0.2, split_by_row=True, **source)[0]["completion"]) == list(by_row["completion"])


def test_a_mapping_names_evaluation_sets_and_a_list_is_shards():
    first, second = write_jsonl("1.jsonl", ROWS[:4]), write_jsonl("2.jsonl", ROWS[4:12])
    held_out, prompts = loaded(train_file=first, eval_file={"one": first, "both": [first, second]})
    assert {name: (len(held_out[name]), len(prompts[name])) for name in held_out} == {"one": (4, 1), "both": (12, 3)}
    assert len(loaded("--eval_file", first, second, train_file=first)[0]) == 12
    assert list(loaded("--eval_file", '{"one": "1.jsonl"}', train_file=first)[0]) == ["one"]


def test_e2e_as_published(tiny):
    columns = {"prompt_column": "mr", "completion_column": "ref", "output_dir": "out", "max_steps": 1}
    run("sft", model_name_or_path=tiny, train_file=str(shared_file("raw/e2e_devset_head.csv")), **columns)
    spec = sft_columns({"prompt": "mr", "completion": "ref"}, "text")
    rows = load_file(shared_file("raw/e2e_devset_head.csv"), spec)
    assert len(rows) == 1146 and rows[0]["prompt"].startswith("name[Alimentum]")
