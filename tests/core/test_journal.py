"""A journal loses at most the line that a kill cut short."""

from pathlib import Path

import pytest

from trl_coverage.core.journal import Journal
from trl_coverage.core.storage import Format
from trl_coverage.errors import SetupError

FILE = Path("notes.jsonl")


def journal(**settings):
    return Journal(Path(), "notes", Format("trl_coverage.notes", 1), settings)


def add(*numbers, rank=0, **settings):
    with journal(**settings).appending(rank) as write:
        write({"n": n} for n in numbers)


def numbers(reader):
    return [record["n"] for record in reader.new_records()]


def test_a_file_cut_at_any_byte_keeps_its_whole_lines_and_goes_on():
    add(1, 2)
    whole = FILE.read_bytes()
    for size in range(len(whole) + 1):
        FILE.write_bytes(whole[:size])
        kept, reader = list(range(1, whole[:size].count(b"\n"))), journal()
        assert numbers(reader) == kept
        add(3)
        assert (numbers(reader), numbers(journal())) == ([3], [*kept, 3])


def test_every_ranks_records_are_read_under_the_same_settings_alone():
    add(1, stop=("a",))
    add(2, rank=1, stop=("a",))
    assert numbers(journal(stop=("a",))) == [1, 2]
    with pytest.raises(SetupError, match=r"stop was \['a'\] and is None"):
        numbers(journal())


def test_a_users_file_of_that_name_is_neither_read_nor_cleared():
    add(1, rank=1)
    FILE.write_text('{"n": 0}\n')
    journal().clear()
    assert journal().files() == [FILE]
    with pytest.raises(SetupError, match="not a store of ours"):
        numbers(journal())
