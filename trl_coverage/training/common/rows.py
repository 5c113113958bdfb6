"""What the trainers do around TRL's own preparation of a data set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy

from datasets import Dataset, IterableDataset
from trl import DPOConfig, SFTConfig

from trl_coverage.compat.types import Call, Data
from trl_coverage.core.models import Processor
from trl_coverage.data.columns import ROW_WEIGHTS, ColumnSpec, preference_columns, sft_columns
from trl_coverage.data.hub import PLACE, placed_rows
from trl_coverage.data.loading import standardised
from trl_coverage.data.turns import is_conversation, with_arguments_as_text
from trl_coverage.data.types import Row
from trl_coverage.errors import SetupError

from .length_report import pair_lengths, report_lengths, sequence_lengths
from .template_check import REJECTIONS, Template, conversations_in
from .turn_weights import TurnWeights


def with_standard_rows(keywords: Call, args: SFTConfig | DPOConfig) -> Call:
    """A trainer's keywords, with its data in TRL's layout. TRL chooses its loss mask by the first row as given."""
    if keywords.get("formatting_func") or (getattr(args, "dataset_kwargs", None) or {}).get("skip_prepare_dataset"):
        return keywords

    def standard(data: Data | dict[str, Data], name: str) -> Data | dict[str, Data]:
        if isinstance(data, dict):
            return {key: standard(each, key) for key, each in data.items()}
        return standardised(data, _column_spec(args), _title(name))

    given = {key: name for name in ("train", "eval") if (key := f"{name}_dataset") in keywords}
    return {**keywords, **{key: standard(keywords[key], name) for key, name in given.items()}}


def prepare_sft_rows(
    prepare: Callable[..., Data],
    rows: Data,
    processor: Processor,
    args: SFTConfig,
    packing: bool,
    formatting_func: Callable[[Row], str] | None,
    name: str,
    training_template: str | None,
) -> Data:
    if not formatting_func:
        rows = standardised(rows, _column_spec(args), _title(name))
    if formatting_func or not _is_chat(rows):
        prepared = prepare(_without_places(rows), processor, args, packing, formatting_func, name)
    else:
        only_answers = args.assistant_only_loss
        template = Template(processor, training_template)
        weights = TurnWeights(template, only_answers, args.completion_only_loss is not False)
        weighted = isinstance(rows, IterableDataset)

        def check(row: Row, where: str) -> None:
            nonlocal weighted
            if only_answers and not any(turn["role"] == "assistant" for turn in conversations_in(row)[0]):
                raise SetupError(f"{where}: there is no `assistant` turn, and `assistant_only_loss` trains no other.")
            weighted = weighted or bool(weights.untrained(row))

        with _checked(rows, template, name, check) as ready:
            if weighted:  # TRL tokenizes first, and cuts and packs once the turns are masked
                uncut = copy(args)
                uncut.max_length, uncut.shuffle_dataset = None, False
                ready = prepare(ready, processor, uncut, False, None, name).map(weights)
            prepared = prepare(_without_places(ready), processor, args, packing, None, name)
    if not packing or args.packing_strategy == "bfd":  # the other strategies cut nothing off
        report_lengths(rows, prepared, name, args, sequence_lengths)
    return prepared


def prepare_pairs(prepare: Callable[..., Data], rows: Data, processor: Processor, args: DPOConfig, name: str) -> Data:
    rows = standardised(rows, _column_spec(args), _title(name))
    with _checked(rows, Template(processor, None), name) if _is_chat(rows) else nullcontext(rows) as ready:
        prepared = prepare(_without_places(ready), processor, args, name)
    report_lengths(rows, prepared, name, args, pair_lengths)
    return prepared


@contextmanager
def _checked(
    rows: Data, template: Template, name: str, also: Callable[[Row, str], None] = lambda row, where: None
) -> Iterator[Data]:
    """The rows, once the template is known to render them whole. A stream is checked as it flows."""

    def check(row: Row, where: str) -> None:
        template.check_complete(row, where)
        also(row, where)

    def check_in_passing(row: Row) -> Row:
        where = row.get(PLACE, f"A row of the {name} data")
        template.check_accepted(row, where)
        check(row, where)
        return row

    if template.needs_arguments_as_text():
        rows = rows.map(lambda row: {key: with_arguments_as_text(row[key]) for key in row if is_conversation(row[key])})
    if isinstance(rows, IterableDataset):
        yield rows.map(check_in_passing)
        return
    for where, row in placed_rows(rows, _title(name)):
        check(row, where)
    try:
        yield rows
    except SetupError:
        raise
    except REJECTIONS:  # for what a row says, and not for its shape
        for where, row in placed_rows(rows, _title(name)):
            template.check_accepted(row, where)
        raise


def _column_spec(args: SFTConfig | DPOConfig) -> ColumnSpec:
    ignored = () if args.remove_unused_columns else ROW_WEIGHTS  # the user's own collator may read them
    if isinstance(args, DPOConfig):
        return preference_columns({}, (), (*ignored, *(getattr(args, "reward_columns", None) or ())))
    return sft_columns({}, args.dataset_text_field, ignored)


def _title(name: str) -> str:
    return f"The {name} data"


def _is_chat(rows: Data) -> bool:
    if not isinstance(rows, Data) or (isinstance(rows, Dataset) and rows.format["type"] == "custom"):
        return False
    first: Row = next(iter(rows), {})
    return "input_ids" not in first and bool(conversations_in(first))


def _without_places(rows: Data) -> Data:
    return rows.remove_columns(PLACE) if isinstance(rows, Data) and PLACE in next(iter(rows), {}) else rows
