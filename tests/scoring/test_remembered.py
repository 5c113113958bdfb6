from trl_coverage.scoring import remembered


def test_each_key_is_computed_once_until_it_is_the_longest_unused(monkeypatch):
    monkeypatch.setattr(remembered, "MOST_REMEMBERED", 3)
    known, batches = remembered.Remembered(), []

    def upper(keys):
        batches.append("".join(keys))
        return [key.upper() for key in keys]

    for keys in ("aba", "cb", "ad", "abd", "uvwxyzu"):
        assert known.of(keys, upper) == [*keys.upper()]
    assert batches == ["ab", "c", "d", "uvwxyz"] and known.of("c", upper) and batches[-1] == "c"
