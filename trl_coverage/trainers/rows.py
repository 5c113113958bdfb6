"""What the trainers do around TRL's own preparation of a data set."""

from collections.abc import Callable
from typing import Any

from .length_report import report_preference_lengths, report_sft_lengths


def prepare_sft_rows(
    prepare: Callable[..., Any], rows: Any, processor: Any, args: Any, packing: bool, formatting_func: Any, name: str
) -> Any:
    prepared = prepare(rows, processor, args, packing, formatting_func, name)
    report_sft_lengths(rows, prepared, name, args, packing)
    return prepared


def prepare_pairs(prepare: Callable[..., Any], rows: Any, processor: Any, args: Any, name: str) -> Any:
    prepared = prepare(rows, processor, args, name)
    report_preference_lengths(rows, prepared, name, args)
    return prepared
