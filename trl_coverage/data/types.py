"""What flows out of users' files: rows as they were saved, and the conversations and pairs that are read from them."""

from collections.abc import Iterator
from typing import Any, NamedTuple, NotRequired, TypeAlias

from pydantic import JsonValue, with_config
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

JsonObject: TypeAlias = dict[str, JsonValue]
Row: TypeAlias = dict[str, Any]  # the user's own columns, which may hold more than JSON can, such as images


class PlacedRow(NamedTuple):
    where: str  # such as "train.csv, line 7"
    row: Row


@with_config(extra="allow")
class Turn(TypedDict):
    """Its other keys, such as `name` or `weight`, stay in it for the chat template."""

    role: str
    content: JsonValue  # text, unless it has images or is a tool's result
    tool_calls: NotRequired[list[JsonObject]]


Rows: TypeAlias = Iterator[PlacedRow]
Conversation: TypeAlias = list[Turn]
Content: TypeAlias = str | Conversation


class Pair(TypedDict):
    prompt: Conversation
    chosen: Conversation
    rejected: Conversation
