"""Samples as other programs save them, as rows of one sample each under our column names."""

from collections.abc import Iterator, Mapping, Sequence

from trl_coverage.data.lists import as_list
from trl_coverage.data.names import columns_of, find_column, plain_name
from trl_coverage.data.turns import is_conversation
from trl_coverage.data.types import Row
from trl_coverage.errors import SetupError
from trl_coverage.sampling.replies import is_broken_off, reply_in

BROKEN_OFF: Row = {"text": "", "finish_reason": "error"}

_ONE_TEXT = ("generation", "generated_text", "response", "output")
_SEVERAL_TEXTS = ("generations", "responses", "outputs", "completions", "texts", "samples")
_PER_SAMPLE = ("correct", "finish_reason", "rating")


def is_request(row: Row) -> bool:
    """A line of a batch job's input."""
    return "custom_id" in row and isinstance(row.get("body"), Mapping) and "response" not in row


def request_as_prompt(row: Row) -> Row:
    """Its prompt and temperature become columns. Any other row stays as it is."""
    if not is_request(row):
        return row
    body = row["body"]
    asked = {name: body[name] for name in ("temperature", "tools", "chat_template_kwargs") if name in body}
    return asked | {"prompt": body.get("messages") or body.get("prompt")} | row


def samples_in(row: Row, where: str, taken: Mapping[str, str]) -> Iterator[Row]:
    """`taken` holds the columns that the user has named as something else."""
    has_failed = "custom_id" in row and row.get("response") is None and ("response" in row or row.get("error"))
    if "text" not in row and (has_failed or isinstance(row.get("response"), Mapping)):
        yield from _of_batch(row, where)
        return
    row = dict(row)
    if not find_column("correct", row, where) and (passed := find_column("passed", row, where)):
        row["correct"] = row.pop(passed)
    column = _text_column(row, where, taken)
    texts = row.pop(column)
    if texts is None and (row.get("error") or is_broken_off(row.get("finish_reason") or "unsaid")):
        yield row | BROKEN_OFF
    elif plain_name(column) in _SEVERAL_TEXTS or (isinstance(texts, list) and not is_conversation(texts)):
        yield from _of_list(row, as_list(texts, where), where, taken.get("rating", "rating"))
    else:
        yield row | _of_item(texts)


def _text_column(row: Row, where: str, taken: Mapping[str, str]) -> str:
    """Beside another text, `completion` is a reference. EvalPlus calls a task's sample its `solution`."""
    for names in (["text"], [*_ONE_TEXT, *_SEVERAL_TEXTS], ["completion"], ["solution"] * ("task_id" in row)):
        found = [column for name in names if (column := find_column(name, row, where))]
        found = [each for each in found if plain_name(each) not in map(plain_name, taken.values())]
        if len(found) > 1:
            raise SetupError(f"{where}: any of the columns {found} could hold the sample. Name the right one `text`.")
        if found:
            return found[0]
    raise SetupError(
        f"{where}: a sample needs its `text`, or a list of them as `generations`. The columns are {columns_of(row)}."
    )


def _of_list(row: Row, texts: Sequence[object], where: str, rating: str) -> Iterator[Row]:
    columns = [column for name in (*_PER_SAMPLE, rating) if (column := find_column(name, row, where))]
    # One verdict for several samples could mean that any passed, or that all did.
    verdicts = [each for each in columns if plain_name(each) == "correct" and row[each] is not None]
    lists = {each: as_list(row[each], where) for each in columns if isinstance(row[each], list) or each in verdicts}
    if uneven := next((column for column, values in lists.items() if len(values) != len(texts)), None):
        raise SetupError(f"{where}: `{uneven}` must be a list with a value for each of the {len(texts)} samples.")
    for at, text in enumerate(texts):
        yield row | {column: values[at] for column, values in lists.items()} | _of_item(text)


def _of_batch(row: Row, where: str) -> Iterator[Row]:
    """Older releases of vLLM save the body itself as the response."""
    others = {name: value for name, value in row.items() if name not in ("id", "response", "error")}
    response = row["response"] if isinstance(row.get("response"), Mapping) else {}
    body = response.get("body", response)
    has_failed = row.get("error") or response.get("status_code", 200) != 200
    if has_failed or not isinstance(body, Mapping) or body.get("error"):
        yield others | BROKEN_OFF
    elif not isinstance(body.get("choices"), list):
        raise SetupError(f"{where}: its `response` has no `choices`, as a completion or a chat completion has.")
    else:
        yield from (others | _of_choice(choice) for choice in body["choices"])


def _of_item(item: object) -> Row:
    """A sample may be saved as text, as the assistant's message or as a server's choice."""
    if isinstance(item, str):
        return {"text": item}
    item = item[-1] if is_conversation(item) else item
    if isinstance(item, Mapping) and item.get("role") == "assistant":
        return {"text": item.get("content") or ""}
    return _of_choice(item) if isinstance(item, Mapping) and item.keys() & {"text", "message"} else {"text": item}


def _of_choice(choice: object) -> Row:
    reply = reply_in(choice)
    return vars(reply) if reply else BROKEN_OFF
