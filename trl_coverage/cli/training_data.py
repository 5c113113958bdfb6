"""The data keys of a training recipe, and loading what they name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from datasets import IterableDataset
from trl import DatasetMixtureConfig, get_dataset

from trl_coverage.core.keys import key
from trl_coverage.data.columns import ColumnSpec, without
from trl_coverage.data.files import first_row, read_rows
from trl_coverage.data.hub import PLACE, Split, explaining, open_splits, rows_of
from trl_coverage.data.loading import Data, load_file, select_columns
from trl_coverage.data.names import find_column
from trl_coverage.data.prompts import MOST_STREAMED_ROWS, Prompt, gather_prompts
from trl_coverage.data.sources import Source, files_in, name_of
from trl_coverage.data.splitting import split_prompts, split_rows
from trl_coverage.data.types import PlacedRow, Rows
from trl_coverage.errors import SetupError

from .recipe import Recipe

HeldOut: TypeAlias = Data | dict[str, Data] | None
# TRL makes a flag of the first type, and only if None is the second.
Files = list[str] | None | str
NamedFiles = Files | dict[str, str | list[str]]

# Each source of training data, with the keys that only it reads.
SOURCES = {
    "train_file": (),
    "dataset_name": ("dataset_config", "dataset_train_split", "dataset_test_split", "dataset_streaming"),
    "datasets": ("streaming",),
}


@dataclass
class FileArguments:
    train_file: Files = key(None, "A JSON Lines, JSON, CSV, TSV or Parquet file; or shards, a glob or a folder.")
    eval_file: NamedFiles = key(None, "Held-out data, in any of the same forms, or a mapping of names to such.")
    coverage_eval_file: NamedFiles = key(
        None, "Prompts and references for `coverage_eval`. By default, the held-out data."
    )
    prompt_column: str | None = key(None, "The column to use as `prompt`.")
    ignore_columns: list[str] | None = key(None, "Columns to leave out, though they look like part of the data.")


def source_problems(recipe: Recipe) -> Iterator[str]:
    given = [source for source in SOURCES if recipe[source]]
    if len(given) != 1:
        yield f"Set exactly one of `train_file`, `dataset_name` and `datasets`; got {' and '.join(given) or 'none'}."
        return
    for source, keys in SOURCES.items():
        yield from (f"`{name}` needs `{source}`." for name in keys if source not in given and recipe.changed(name))
    for name in ("train_file", "eval_file", "coverage_eval_file"):
        for files in _named(recipe[name]).values():
            try:
                files_in(files, training=name == "train_file")
            except SetupError as error:
                yield f"`{name}`: {str(error).replace('There is', 'there is', 1)}"
            except TypeError:
                yield f"`{name}` must give each name a file or a list of files; got {files!r}."
    if recipe["dataset_name"] and Path(recipe["dataset_name"]).is_file():
        yield f"{recipe['dataset_name']} is a file: give it as `train_file`, not `dataset_name`."
    if recipe["coverage_eval_file"] and not recipe["coverage_eval"] and "coverage_eval" not in recipe.flags:
        yield "`coverage_eval_file` needs `coverage_eval: true`."
    if recipe["test_split_size"] is not None:
        if recipe["eval_file"] or recipe["streaming"] or recipe["dataset_streaming"]:
            yield "`test_split_size` works with neither `eval_file` nor streaming."
        if recipe["test_split_size"] <= 0:
            yield "`test_split_size` must be a share between 0 and 1, or a number of rows."


def renamed_columns(recipe: Recipe, *names: str) -> dict[str, str]:
    return {name: recipe[f"{name}_column"] for name in names if recipe[f"{name}_column"]}


def load_splits(recipe: Recipe, spec: ColumnSpec, split_by_row: bool = False) -> tuple[Data, HeldOut]:
    """The training data, and what is held out. `split_by_row` is for resuming a run that was split so."""
    held_out = None
    if recipe["train_file"]:
        train = load_file(recipe["train_file"], spec, training=True)
    else:
        splits, train_split, test_split = _open(recipe), recipe["dataset_train_split"], recipe["dataset_test_split"]
        for split in [train_split, test_split] if recipe.changed("dataset_test_split") else [train_split]:
            if split not in splits:
                raise SetupError(f"{_name(recipe)} has no split `{split}`. It has {list(splits)}.")
        train = select_columns(splits[train_split], spec, _name(recipe))
        if test_split in splits and test_split != train_split:
            held_out = splits[test_split]

    if recipe["eval_file"]:
        try:
            sets = {name: load_file(files, spec) for name, files in _named(recipe["eval_file"]).items()}
        except SetupError as error:
            hint = " A file meant only for `coverage_eval` goes in `coverage_eval_file`." * recipe["coverage_eval"]
            raise SetupError(f"{error}{hint}") from None
        return train, sets.get("", sets)
    if recipe["test_split_size"] is not None:
        seed = recipe["seed"] if recipe["data_seed"] is None else recipe["data_seed"]
        return (split_rows if split_by_row else split_prompts)(train, recipe["test_split_size"], seed)
    return train, None if held_out is None else select_columns(held_out, spec, f"{_name(recipe)} ({test_split})")


def coverage_prompts(recipe: Recipe, spec: ColumnSpec, held_out: HeldOut) -> dict[str, list[Prompt]]:
    """By the name of their set, "" for a single one. Read again, for the columns that only a verifier needs."""
    renamed = {name: column for name, column in spec.renamed.items() if name != "rejected"}

    def gathered(rows: Rows, name: str, columns: Mapping[str, str] = renamed) -> list[Prompt]:
        return gather_prompts((PlacedRow(where, without(spec.ignored, row)) for where, row in rows), columns, name)

    def in_files(files: Source) -> list[Prompt]:
        first = first_row(read_rows(files)).row
        present = {name: column for name, column in renamed.items() if find_column(column, first)}
        return gathered(read_rows(files), name_of(files), present)

    if sets := _named(recipe["coverage_eval_file"] or recipe["eval_file"]):
        return {name: in_files(files) for name, files in sets.items()}
    if held_out is None:
        raise SetupError("`coverage_eval` needs prompts: set `coverage_eval_file` or `eval_file`.")
    if recipe["test_split_size"] is None:
        split = _open(recipe)[recipe["dataset_test_split"]]
        most = MOST_STREAMED_ROWS if isinstance(split, IterableDataset) else None
        return {"": gathered(islice(rows_of(split, _name(recipe)), most), _name(recipe))}
    if recipe["train_file"]:
        rows = read_rows(files_in(recipe["train_file"], training=True))
    else:
        rows = rows_of(_open(recipe)[recipe["dataset_train_split"]], _name(recipe))
    places = set(held_out[PLACE])
    return {"": gathered((each for each in rows if each.where in places), "The held-out data")}


def _named(files: Source | Mapping[str, Source] | None) -> Mapping[str, Source]:
    return files if isinstance(files, Mapping) else {"": files} if files else {}


def _name(recipe: Recipe) -> str:
    return recipe["dataset_name"] or "`datasets`"


def _open(recipe: Recipe) -> Mapping[str, Split]:
    if recipe["dataset_name"]:
        return open_splits(recipe["dataset_name"], recipe["dataset_config"], recipe["dataset_streaming"])
    with explaining("mixture"):
        # TRL would split without a seed, and so differently on every rank.
        return get_dataset(replace(recipe.build(DatasetMixtureConfig), test_split_size=None))
