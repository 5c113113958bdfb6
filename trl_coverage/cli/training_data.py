"""The data keys of a training recipe, and loading what they name."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from datasets import Dataset, load_dataset
from trl import DatasetMixtureConfig, get_dataset

from ..data.columns import Wanted
from ..data.files import read_rows
from ..data.loading import load_file, select_columns
from ..data.names import find_column
from ..data.prompts import Prompt, gather_prompts, held_out_prompts, prompts_in_file
from ..errors import SetupError
from .recipe import Recipe

# Each source of training data, with the keys that only it reads.
SOURCES = {
    "train_file": (),
    "dataset_name": ("dataset_config", "dataset_train_split", "dataset_test_split", "dataset_streaming"),
    "datasets": ("streaming",),
}


@dataclass
class FileArguments:
    train_file: str | None = field(default=None, metadata={"help": "A JSON Lines, JSON, CSV or Parquet file."})
    eval_file: str | None = field(default=None, metadata={"help": "Held-out data, in any of the same formats."})
    coverage_eval_file: str | None = field(
        default=None, metadata={"help": "Prompts and references for `coverage_eval`. By default, the held-out data."}
    )
    prompt_column: str | None = field(default=None, metadata={"help": "The column to use as `prompt`."})


def source_problems(recipe: Recipe) -> Iterator[str]:
    given = [source for source in SOURCES if recipe[source]]
    if len(given) != 1:
        yield f"Set exactly one of `train_file`, `dataset_name` and `datasets`; got {' and '.join(given) or 'none'}."
        return
    for source, keys in SOURCES.items():
        yield from (f"`{key}` needs `{source}`." for key in keys if source not in given and recipe.changed(key))
    for key in ("train_file", "eval_file", "coverage_eval_file"):
        if recipe[key] and not Path(recipe[key]).expanduser().is_file():
            yield f"`{key}`: there is no file {recipe[key]}."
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


def load_splits(recipe: Recipe, wanted: Wanted, split_by_row: bool = False) -> tuple[Any, Any]:
    """The training data, and the held-out data or None."""
    held_out = None
    if recipe["train_file"]:
        train = load_file(Path(recipe["train_file"]).expanduser(), wanted)
    else:
        splits = _download(recipe)
        name, train_split, test_split = (recipe[f"dataset_{key}"] for key in ("name", "train_split", "test_split"))
        for split in [train_split, test_split] if recipe.changed("dataset_test_split") else [train_split]:
            if split not in splits:
                raise SetupError(f"{name} has no split `{split}`. It has {list(splits)}.")
        train = select_columns(splits[train_split], wanted, name or "`datasets`")
        if test_split in splits and test_split != train_split:
            held_out = splits[test_split]

    if recipe["eval_file"]:
        try:
            return train, load_file(Path(recipe["eval_file"]).expanduser(), wanted)
        except SetupError as error:
            hint = " A file meant only for `coverage_eval` goes in `coverage_eval_file`." * recipe["coverage_eval"]
            raise SetupError(f"{error}{hint}") from None
    if recipe["test_split_size"] is not None:
        return _split(recipe, train)
    return train, None if held_out is None else select_columns(held_out, wanted, f"{name} ({test_split})")


def _split(recipe: Recipe, rows: Dataset) -> tuple[Dataset, Dataset]:
    size, seed = recipe["test_split_size"], recipe["seed"] if recipe["data_seed"] is None else recipe["data_seed"]
    try:
        splits = rows.train_test_split(test_size=size if size < 1 else int(size), seed=seed)
    except ValueError as error:
        raise SetupError(f"`test_split_size`: {error}") from None
    return splits["train"], splits["test"]


def coverage_prompts(recipe: Recipe, wanted: Wanted, held_out: Any) -> list[Prompt]:
    """From the source again, since training keeps none of the columns that a verifier may need."""
    renamed = {name: column for name, column in wanted.renamed.items() if name != "rejected"}
    if path := recipe["coverage_eval_file"]:
        _, first = next(read_rows(Path(path).expanduser()), ("", {}))
        renamed = {name: column for name, column in renamed.items() if find_column(column, first)}
    if path := path or recipe["eval_file"]:
        return prompts_in_file(path, renamed)
    if held_out is None:
        raise SetupError("`coverage_eval` needs prompts: set `coverage_eval_file` or `eval_file`.")
    if recipe["test_split_size"] is None:
        return held_out_prompts(_download(recipe)[recipe["dataset_test_split"]], renamed)
    if not recipe["train_file"]:
        return held_out_prompts(_split(recipe, _download(recipe)[recipe["dataset_train_split"]])[1], renamed)
    path = Path(recipe["train_file"]).expanduser()
    numbers = Dataset.from_dict({"row": [at for at, _ in enumerate(read_rows(path))]})
    held = set(_split(recipe, numbers)[1]["row"])
    return gather_prompts((row for at, row in enumerate(read_rows(path)) if at in held), renamed)


def _download(recipe: Recipe) -> Any:
    try:
        if recipe["datasets"]:
            # TRL would split without a seed, and so differently on every rank.
            return get_dataset(replace(recipe.build(DatasetMixtureConfig), test_split_size=None))
        return load_dataset(recipe["dataset_name"], recipe["dataset_config"], streaming=recipe["dataset_streaming"])
    except (OSError, ValueError) as error:
        raise SetupError(f"The data set {recipe['dataset_name'] or 'mixture'} cannot be loaded: {error}") from None
