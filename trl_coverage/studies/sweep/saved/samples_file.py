"""Reading samples that were made elsewhere."""

import json
import math
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from trl_coverage.core.limits import MOST_SAMPLES, MOST_TEMPERATURES
from trl_coverage.data.files import read_rows
from trl_coverage.data.layouts import IMAGES, LAYOUT_COLUMNS
from trl_coverage.data.names import find_column, plain_name
from trl_coverage.data.prompts import ANSWER_COLUMNS, Prompt, gather_prompts, read_prompt
from trl_coverage.data.sources import name_of
from trl_coverage.data.types import JsonObject, PlacedRow, Row, Rows
from trl_coverage.errors import SetupError
from trl_coverage.sampling.index import LooseSample, SampleIndex
from trl_coverage.sampling.replies import is_broken_off
from trl_coverage.sampling.reshape import PER_RESPONSE, SIGNAL
from trl_coverage.sampling.store import SAMPLES, is_header
from trl_coverage.sampling.types import UNKNOWN_TEMPERATURE, Sample
from trl_coverage.studies.setup import read_prompts
from trl_coverage.studies.sweep.config import SweepConfig

from .finding_files import files_of_samples
from .harness import HarnessLog, is_logged
from .known_prompts import NAMES, KnownPrompts, names_in
from .layouts import is_request, request_as_prompt, samples_in

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "": None, "null": None, "none": None}
_SAMPLE_COLUMNS = [each.name for each in fields(Sample) if each.name not in ("prompt_index", "rating")]
_REFERENCE_COLUMNS = ("completion", "chosen", "references", "clusters", *ANSWER_COLUMNS)
_OUR_ID = re.compile("[0-9a-f]{20}")
_MODEL_NAME = re.compile(r"[\w./:@+-]*\w", re.ASCII)
_AS_TEXT = json.JSONEncoder(sort_keys=True, default=str)
_MOST_REMEMBERED = 20_000  # prompts, or else a column of references could make it one for each row


@dataclass
class Contents:
    files: list[Path]
    prompts: dict[str, Prompt] = field(default_factory=dict)
    counts: Counter[tuple[str, float]] = field(default_factory=Counter)
    settings: JsonObject = field(default_factory=dict)  # from a store's header
    rows: int = 0
    stored: int = 0  # rows of a store of ours
    graded: int = 0  # rows with a `correct` column
    reshaped: int = 0  # rows with reshape features
    rated: int = 0
    strangers: int = 0  # stored rows of prompts that the evaluation data no longer has
    broken_off: Counter[str] = field(default_factory=Counter)  # by prompt
    is_regraded: bool = False  # a harness's verdicts could not be used

    @property
    def is_store(self) -> bool:
        return self.stored == self.rows


def index_samples_file(config: SweepConfig, index: SampleIndex) -> Contents:
    """Nothing in the result, or in `index`, depends on the order of the rows."""
    reader, name = _Reader(config), name_of(config.samples_file or "")
    contents = reader.contents
    if clash := index.add_in_any_order(reader.records()):
        raise SetupError(
            f"{contents.prompts[clash].where}: two samples of this prompt have one `sample_index`, so {name} joins "
            "the stores of different sweeps. To pool them, remove that column."
        )
    contents.counts.update(index.counts())
    if not contents.counts:
        cause = f" {contents.broken_off.total()} were aborted or failed." * bool(contents.broken_off)
        cause += f" Its prompts are not in {config.eval_file or config.dataset_name}." * bool(contents.strangers)
        raise SetupError(f"{name} has no samples.{cause}")
    if max(contents.counts.values()) > MOST_SAMPLES:
        raise SetupError(f"{name}: the limit is {MOST_SAMPLES:,} samples of a prompt at each temperature.")
    if config.rating_column and not contents.rated:
        raise SetupError(f"No row of {name} has a rating in a column `{config.rating_column}`.")
    if not reader.harness.is_graded:
        contents.graded, contents.is_regraded = 0, True
    if reader.known is None:
        for prompt_id, rows in reader.prompt_rows.items():
            contents.prompts[prompt_id].rows = [row for _, row in sorted(rows.values(), key=lambda each: each[0])]
    return contents


class _Columns(NamedTuple):
    of_sample: dict[str, str]  # by our names for them
    of_prompt: list[str]  # rows that agree in these have one prompt
    others: list[str]  # which only a verifier reads


class _Reader:
    def __init__(self, config: SweepConfig) -> None:
        self.config, self.harness, self.renamed = config, HarnessLog(), config.renamed_columns
        files = files_of_samples(config.samples_file or "")
        asking = [path for path in files if _holds_requests(path)]
        self.contents = Contents([path for path in files if path not in asking])
        self.requests = KnownPrompts(_prompts_of(read_rows(asking), {}), name_of(asking)) if asking else None
        self.known = _evaluation_prompts(config)
        # For each prompt, one row for each distinct set of references.
        self.prompt_rows: dict[str, dict[str, tuple[tuple[int, str], Row]]] = defaultdict(dict)
        self._temperatures: dict[float, str] = {}  # with the first row of each
        self._models: set[str] = set()
        # Most rows repeat an earlier one's header and prompt, and reading those is most of the work.
        self._columns: dict[tuple[str, ...], _Columns] = {}
        self._prompts: dict[bytes, tuple[Prompt | None, object]] = {}

    def records(self) -> Iterator[LooseSample]:
        config, contents = self.config, self.contents
        for where, row in self._rows():
            if (columns := self._columns.get(header := tuple(row))) is None:
                columns = self._columns[header] = self._columns_in(row, where)
            sample = {name: row[own] for name, own in columns.of_sample.items()}
            number = _number(sample.pop("sample_index", None))
            stored = math.isfinite(number) and bool(_OUR_ID.fullmatch(str(row.get("prompt_id"))))
            if (key := pickle.dumps((header, stored, [row[name] for name in columns.of_prompt]))) not in self._prompts:
                if len(self._prompts) == _MOST_REMEMBERED:
                    self._prompts.clear()
                rest = {name: value for name, value in row.items() if name not in columns.of_sample.values()}
                self._prompts[key] = self._prompt_of(rest, where, stored)
            prompt, temperature = self._prompts[key]
            if prompt is None:
                contents.strangers += 1
                continue
            if not sample.get("finish_reason") and (not stored or "correct" in sample):
                sample.pop("finish_reason", None)  # not known, whereas in a store the server gave none
            if "finish_reason" in sample and is_broken_off(sample["finish_reason"]):
                contents.broken_off[prompt.id] += 1
                continue
            record = _checked({"temperature": temperature} | sample, where)
            if record["temperature"] not in self._temperatures:
                self._note_temperature(record["temperature"], where)
            reshaped = SIGNAL in record.get("statistics", {})
            if config.reshape is not False and (reshaped or config.model_name_or_path or config.rating_column):
                record["rating"] = _rating(row.get(find_column(config.rating_column or "rating", row) or ""), where)
            self._note_prompt(prompt, {name: row[name] for name in columns.others})
            contents.rows += 1
            contents.stored += stored
            contents.graded += "correct" in record
            contents.reshaped += reshaped
            contents.rated += record.get("rating") is not None
            if record["temperature"] == UNKNOWN_TEMPERATURE and len(config.temperatures or ()) == 1:
                (record["temperature"],) = map(float, config.temperatures or ())
            given = number if math.isfinite(number) else None
            yield LooseSample(prompt.id, Sample(sample_index=0, **record), given, stored)

    def _rows(self) -> Rows:
        taken = self.renamed | ({"rating": self.config.rating_column} if self.config.rating_column else {})
        for where, row in read_rows(self.contents.files):
            if is_header(row):
                self._note_header(row, where)
            else:
                samples = self.harness.samples_in(row, where) if is_logged(row) else samples_in(row, where, taken)
                for sample in samples:
                    yield PlacedRow(where, sample)

    def _columns_in(self, row: Row, where: str) -> _Columns:
        of_sample = {name: own for name in _SAMPLE_COLUMNS if (own := find_column(name, row, where))}
        names = ["prompt_id"] if "prompt" in row else NAMES
        read = {*LAYOUT_COLUMNS, *IMAGES, *_REFERENCE_COLUMNS, *names, "doc", *map(plain_name, self.renamed.values())}
        rest = [name for name in row if name not in of_sample.values()]
        of_prompt = [name for name in rest if plain_name(name) in read]
        return _Columns(of_sample, of_prompt, [name for name in rest if name not in of_prompt])

    def _prompt_of(self, row: Row, where: str, stored: bool) -> tuple[Prompt | None, object]:
        """With the temperature that a batch job asked for. None for a stored prompt that is no longer wanted."""
        renamed = {name: column for name, column in self.renamed.items() if find_column(column, row)}
        if (system := find_column("system", row, where)) and _MODEL_NAME.fullmatch(str(row[system] or "")):
            self._note_model(str(row.pop(system)), where)
        has_prompt = any(find_column(renamed.get(name, name), row, where) for name in ("prompt", "messages", "chosen"))
        name, temperature = None if has_prompt else next(names_in(row), None), None
        stored_id = row.pop("prompt_id") if stored else ""
        if name is None:
            prompt = read_prompt(where, row, renamed)
        elif names := self.requests or self.known:
            if (found := names.named(row, where)) is None:
                raise SetupError(
                    f"{where}: it has no prompt, and no row of {names.source} has {name!r} as its `custom_id`, "
                    "`task_id` or `id`."
                )
            prompt, temperature = found[0], found[1].get("temperature") if is_request(found[1]) else None
        else:  # a bare `id` may as well number the samples
            is_named = any(names_in({key: value for key, value in row.items() if plain_name(key) != "id"}))
            prompt = read_prompt(where, row | ({"prompt": name} if is_named else {}), renamed)
        if self.known is None:
            return prompt, temperature
        known = self.known.by_id.get(stored_id) or self.known.like(prompt)
        if known is None and not has_prompt and (found := self.known.named(row, where)):
            known = found[0]
        if known is None and not stored:
            raise SetupError(f"{where}: its prompt is not in {self.known.source}.")
        return known, temperature

    def _note_prompt(self, prompt: Prompt, others: Row) -> None:
        if prompt.id not in self.contents.prompts:
            self.contents.prompts[prompt.id] = replace(prompt) if self.known is None else prompt
        if self.known is None:
            row, rows = prompt.rows[0] | others, self.prompt_rows[prompt.id]
            best = rows.get(key := repr([row.get(name) for name in _REFERENCE_COLUMNS]))
            if best is None or (best[1] != row and _precedence(row) < best[0]):
                rows[key] = _precedence(row), row

    def _note_model(self, name: str, where: str) -> None:
        self._models.add(name)
        if len(self._models) > 1:
            raise SetupError(
                f"{where}: `system` names several models, {sorted(self._models)}. Give each one's samples a file of "
                "their own. If these are system prompts, call the column `system_prompt`."
            )

    def _note_temperature(self, temperature: float, where: str) -> None:
        seen = self._temperatures
        seen[temperature] = where
        if len(seen) > MOST_TEMPERATURES:
            raise SetupError(f"{where}: the limit is {MOST_TEMPERATURES} temperatures.")
        if UNKNOWN_TEMPERATURE in seen and (len(seen) > 1 or len(self.config.temperatures or ()) > 1):
            cause = "other samples have one" if len(seen) > 1 else "`temperatures` names several"
            raise SetupError(f"{seen[UNKNOWN_TEMPERATURE]}: a sample needs its `temperature`, since {cause}.")

    def _note_header(self, header: Row, where: str) -> None:
        if not isinstance(header.get("settings"), dict):  # as a table holds it
            return
        SAMPLES.check(Path(where), header)
        earlier = self.contents.settings
        if changed := [key for key, value in header["settings"].items() if earlier.get(key, value) != value]:
            raise SetupError(f"{where}: these samples were drawn with another `{changed[0]}` than those before them.")
        earlier |= header["settings"]


def _evaluation_prompts(config: SweepConfig) -> KnownPrompts | None:
    if config.eval_file:
        return KnownPrompts(_prompts_of(read_rows(config.eval_file), config.renamed_columns), name_of(config.eval_file))
    return KnownPrompts(read_prompts(config), config.dataset_name) if config.dataset_name else None


def _prompts_of(rows: Rows, renamed: Mapping[str, str]) -> list[Prompt]:
    return gather_prompts((PlacedRow(where, request_as_prompt(row)) for where, row in rows), renamed)


def _holds_requests(path: Path) -> bool:
    return is_request(next(read_rows(path), ("", {}))[1])


def _precedence(row: Row) -> tuple[int, str]:
    """A verifier gets the columns of a prompt's first row: the fullest, wherever it stood."""
    filled = sum(value is not None and value != "" for value in row.values())
    return -filled, _AS_TEXT.encode(row)


def _checked(sample: Row, where: str) -> Row:
    if not isinstance(sample.get("text"), str):
        raise SetupError(f"{where}: a sample needs its `text`; got {sample.get('text')!r:.60}.")
    given = sample["temperature"]
    if 0 <= (temperature := _number(given)) < math.inf:
        sample["temperature"] = temperature
    elif given is None or str(given).strip().lower() in ("", "nan"):
        sample["temperature"] = UNKNOWN_TEMPERATURE
    else:
        raise SetupError(
            f"{where}: a sample needs its `temperature`, a number of at least 0 such as 0.7; got {given!r:.60}."
        )
    if isinstance(verdict := sample.get("correct"), str) and verdict.strip().lower() in _WORDS:
        sample["correct"] = _WORDS[verdict.strip().lower()]
    elif not isinstance(verdict, bool | None):
        sample["correct"] = _number(verdict)
        if math.isnan(sample["correct"]) and not isinstance(verdict, float):
            raise SetupError(f"{where}: `correct` must be true, false, a reward or empty; got {verdict!r:.60}.")
    if "token_ids" in sample and not (isinstance(ids := sample["token_ids"], list) and set(map(type, ids)) <= {int}):
        del sample["token_ids"]
    if isinstance(measured := sample.pop("statistics", None), dict):
        sample["statistics"] = {name: _number(value) for name, value in measured.items() if value is not None}
        known = [sample["statistics"][name] for name in PER_RESPONSE if name in sample["statistics"]]
        if known and (len(known) < len(PER_RESPONSE) or not all(map(math.isfinite, known))):
            raise SetupError(f"{where}: its `statistics` lack some of the reshape features. Remove them.")
    return sample


def _rating(value: object, where: str) -> float | None:
    if value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip():
        return None
    if not math.isfinite(_number(value)):
        raise SetupError(f"{where}: a rating must be a number, or empty; got {value!r:.60}.")
    return _number(value)


def _number(value: object) -> float:
    try:
        return float(value) if isinstance(value, str | int | float | Decimal) else math.nan
    except ValueError:
        return math.nan
