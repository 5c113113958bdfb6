"""Typed text as the type of its field."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

import pytest

from trl_coverage.cli.field_types import convert


class Pace(Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Source:
    path: str


@pytest.mark.parametrize(
    ("text", "annotation", "expected"),
    [
        ("9007199254740993", int, 2**53 + 1),
        ("-1e2", int, -100),
        ("1", float, 1.0),
        ("OFF", bool | None, False),
        ("none", int | None, None),
        ("none", str | None, "none"),
        ("null", str | None, None),
        ("8", str | int, 8),
        ("auto", int | str, "auto"),
        ("false", str | Literal[False], False),
        ("a", list[str] | str, "a"),
        ("a\udce9.csv", str, "a\udce9.csv"),
        ("2", list[int], [2]),
        ("fast", Pace | str, "fast"),
        (["fast"], str | list[Pace], ["fast"]),
        ('{"a": [1e-3, null]}', dict | str, {"a": [0.001, None]}),
        ({0: "1GB"}, dict[str, str], {0: "1GB"}),
        ("zero.json", dict | str, "zero.json"),
        ("{question}", str, "{question}"),
        (['{"path": "a"}', {"path": "b"}], list[Source], [Source("a"), Source("b")]),
    ],
)
def test_text_takes_the_type(text, annotation, expected):
    assert repr(convert(text, annotation)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "annotation", "message"),
    [
        ("1e-1", int, "must be a whole number; got '1e-1'."),
        ("inf", int, "must be a whole number; got 'inf'."),
        ("nan", float | None, "must be a number; got 'nan'."),
        (None, str, "must be text; got nothing."),
        (["a"], bool | str, "must be true or false or text; got ['a']."),
        (["1", "x"], list[float], "must be a list, each item a number; got ['1', 'x']."),
        ("[1]", dict, "must be a mapping; got '[1]'."),
        ({"paht": "a"}, Source, "must be a mapping with keys among path; got {'paht': 'a'}."),
        ("fats", Pace | str, "must be one of slow, fast; got 'fats'. Did you mean `fast`?"),
    ],
)
def test_a_refusal_says_what_is_expected(text, annotation, message):
    with pytest.raises(ValueError) as refusal:
        convert(text, annotation)
    assert str(refusal.value) == message


def test_each_item_of_a_list_is_held_to_the_choices():
    with pytest.raises(ValueError, match="must be one of a, b; got 'c'"):
        convert(["a", "c"], list[str], ("a", "b"))
