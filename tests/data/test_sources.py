"""Shards, globs and folders, as files and as named data sets."""

from pathlib import Path

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict

from tests.support.data import write_jsonl
from tests.support.saved_files import SFT, listed
from trl_coverage.data.files import read_rows
from trl_coverage.data.hub import open_splits
from trl_coverage.data.loading import load_file, select_columns
from trl_coverage.data.prompts import prompts_in_dataset
from trl_coverage.errors import SetupError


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


def test_no_file_is_read_twice_or_by_accident():
    Path("parts/.ipynb_checkpoints").mkdir(parents=True)
    for path in ("parts/a.jsonl", "parts/.ipynb_checkpoints/a.jsonl"):
        write_jsonl(path, [{"text": "a"}])
    assert [where for where, _ in read_rows("parts")] == ["parts/a.jsonl, line 1"]
    with pytest.raises(SetupError, match="more than once"):
        list(read_rows(["parts", "parts/a.jsonl"]))
