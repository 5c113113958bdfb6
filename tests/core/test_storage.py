"""Telling files apart by their digests."""

from pathlib import Path

from trl_coverage.core.storage import quick_digest_of


def test_a_large_file_is_known_by_its_size_and_by_pieces_from_all_over_it():
    path, size, digests = Path("weights"), 2**28 + 1000, []
    with path.open("wb", buffering=0) as file:
        for length in (size + 1, size):
            file.truncate(length)
            digests.append(quick_digest_of(path))
        for offset in (0, size // 1000 * 999):
            file.seek(offset)
            file.write(b"x")
            digests.append(quick_digest_of(path))
    assert len(set(digests)) == 4 and quick_digest_of(path) == digests[-1]
