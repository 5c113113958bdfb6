"""Reading samples that were made elsewhere."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...data.files import read_rows
from ...data.names import find_column
from ...data.prompts import Prompt, read_prompt
from ...data.tables import Cell
from ...errors import SetupError
from ...limits import MOST_SAMPLES, MOST_TEMPERATURES
from ...metrics.reshape import PER_RESPONSE, SIGNAL
from ...sampling.index import SampleIndex
from ...sampling.store import is_header
from .config import SweepConfig

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "": None, "null": None, "none": None}
_SAMPLE_COLUMNS = (
    "temperature",
    "text",
    "correct",
    "token_ids",
    "finish_reason",
    "logprob",
    "sample_index",
    "prompt_id",
    "statistics",
)


@dataclass
class Contents:
    prompts: dict[str, Prompt] = field(default_factory=dict)
    counts: Counter[tuple[str, float]] = field(default_factory=Counter)
    graded: int = 0  # rows with a `correct` column
    reshaped: int = 0  # rows with reshape features
    rated: int = 0


def index_samples_file(config: SweepConfig, index: SampleIndex) -> Contents:
    contents, path, renamed = Contents(), Path(config.samples_file or "").expanduser(), config.renamed_columns

    def records() -> Iterator[dict[str, Any]]:
        places: dict[tuple[Any, ...], int] | None = None
        temperatures = set()
        for where, row in read_rows(path):
            if is_header(row):
                places = {}  # a store holds a sample twice if it was drawn again for its statistics
                continue
            columns = {name: source for name in _SAMPLE_COLUMNS if (source := find_column(name, row, where))}
            others = {key: value for key, value in row.items() if key not in columns.values()}
            prompt = read_prompt(where, others, {n: c for n, c in renamed.items() if find_column(c, others)})
            record = _checked({name: row[source] for name, source in columns.items()}, where)
            reshaped = SIGNAL in record.get("statistics", {})
            if config.reshape is not False and (reshaped or config.model_name_or_path or config.rating_column):
                record["rating"] = _rating(row.get(find_column(config.rating_column or "rating", row) or ""), where)
            contents.reshaped += reshaped
            contents.rated += record.get("rating") is not None
            contents.prompts.setdefault(prompt.id, prompt)
            cell = prompt.id, record["temperature"]
            place = contents.counts[cell]
            temperatures.add(record["temperature"])
            if len(temperatures) > MOST_TEMPERATURES or place >= MOST_SAMPLES:
                raise SetupError(
                    f"{where}: the limit is {MOST_TEMPERATURES} temperatures, with {MOST_SAMPLES:,} samples of a "
                    "prompt at each."
                )
            if places is not None and isinstance(record.get("sample_index"), int):
                place = places.setdefault((*cell, record["sample_index"]), place)
            if place == contents.counts[cell]:
                contents.counts[cell] += 1
                contents.graded += "correct" in record
            yield record | {"prompt_id": prompt.id, "sample_index": place}

    index.add(records(), replace=True)
    if not contents.counts:
        raise SetupError(f"{path} has no samples.")
    if config.rating_column and not contents.rated:
        raise SetupError(f"No row of {path} has a rating in a column `{config.rating_column}`.")
    return contents


def _checked(sample: dict[str, Any], where: str) -> dict[str, Any]:
    if not isinstance(sample.get("text"), str):
        raise SetupError(f"{where}: a sample needs its `text`; got {sample.get('text')!r:.60}.")
    sample["temperature"] = _number(given := sample.get("temperature"))
    if not 0 <= sample["temperature"] < math.inf:
        raise SetupError(
            f"{where}: a sample needs its `temperature`, a number of at least 0 such as 0.7; got {given!r:.60}."
        )
    if isinstance(verdict := sample.get("correct"), str) and verdict.strip().lower() in _WORDS:
        sample["correct"] = _WORDS[verdict.strip().lower()]
    elif not isinstance(verdict, bool | None):
        sample["correct"] = _number(verdict)
        if math.isnan(sample["correct"]) and not isinstance(verdict, float):
            raise SetupError(f"{where}: `correct` must be true, false, a reward or empty; got {verdict!r:.60}.")
    if isinstance(sample.get("token_ids"), Cell):
        del sample["token_ids"]
    if isinstance(measured := sample.pop("statistics", None), dict):
        sample["statistics"] = {name: _number(value) for name, value in measured.items() if value is not None}
        known = [sample["statistics"][name] for name in PER_RESPONSE if name in sample["statistics"]]
        if known and (len(known) < len(PER_RESPONSE) or not all(map(math.isfinite, known))):
            raise SetupError(f"{where}: its `statistics` lack some of the reshape features. Remove them.")
    return sample


def _rating(value: Any, where: str) -> float | None:
    if value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip():
        return None
    if not math.isfinite(_number(value)):
        raise SetupError(f"{where}: a rating must be a number, or empty; got {value!r:.60}.")
    return _number(value)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
