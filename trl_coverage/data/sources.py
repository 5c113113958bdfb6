"""The files that a path, a list, a glob or a folder stands for."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from trl_coverage.core.storage import read_json
from trl_coverage.errors import SetupError

from .text import is_zipped

T = TypeVar("T")
Source = str | Path | Sequence[str | Path]

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow")
_NOT_DATA = ("dataset_info.json", "dataset_infos.json")
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev|eval)(?:ing|id|idation|uation)?(?![a-z])")


def files_in(source: Source, training: bool = False) -> list[Path]:
    """In reading order. Of a folder with several splits, `train` if `training`, and else the held-out one."""
    if not isinstance(source, str | Path):
        files = [file for each in source for file in files_in(each, training)]
        if len({file.resolve() for file in files}) < len(files):
            raise SetupError(f"{name_of(source)} names a file more than once.")
        return files
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        return _in_folder(path, training)
    if matches := sorted(glob.glob(str(path), recursive=True), key=_natural):
        return list(dict.fromkeys(file for match in matches for file in files_in(match, training)))
    raise SetupError(f"There is no file {source}.")


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | Path) else ", ".join(map(str, source))


def suffix_of(path: Path) -> str:
    return (path.with_suffix("") if is_zipped(path) else path).suffix.lower()


def is_saved_dataset(folder: Path) -> bool:
    """Whether `save_to_disk` wrote it."""
    marks = [("dataset_dict.json",), ("state.json", "dataset_info.json")]
    return any(all((folder / name).is_file() for name in names) for names in marks)


def _in_folder(folder: Path, training: bool) -> list[Path]:
    if is_saved_dataset(folder):
        if saved := read_json(folder / "dataset_dict.json"):
            return _in_folder(_one_split({name: folder / name for name in saved["splits"]}, folder, training), training)
        return [folder / file["filename"] for file in read_json(folder / "state.json")["_data_files"]]
    splits = defaultdict(list)
    for file in sorted(folder.rglob("*"), key=_natural):
        inside = file.relative_to(folder)
        hidden = any(part.startswith((".", "_")) for part in inside.parts)
        if suffix_of(file) in SUFFIXES and file.is_file() and not hidden and file.name not in _NOT_DATA:
            split = _SPLIT.search(str(inside).lower())
            splits[split[0] if split else "unnamed"].append(file)
    if not splits:
        raise SetupError(f"The folder {folder} has no file that ends in one of {', '.join(SUFFIXES)}.")
    files = _one_split(splits, folder, training)
    if len({suffix_of(file) for file in files}) > 1:
        raise SetupError(f"The folder {folder} has files of several kinds. Name the data with a glob or a list.")
    return files


def _one_split(splits: Mapping[str, T], folder: Path, training: bool) -> T:
    fitting = [name for name in splits if name.startswith("train") == training] if len(splits) > 1 else list(splits)
    if len(fitting) != 1:
        raise SetupError(f"{folder} has the splits {list(splits)}. Name the folder or the files of one.")
    return splits[fitting[0]]


def _natural(path: str | Path) -> list[str | int]:
    """`part-2` comes before `part-10`."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", os.fspath(path)))]
