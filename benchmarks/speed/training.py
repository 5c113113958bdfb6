"""Training on real data, with a small batch and a large one."""

import random

from trl_coverage.check.training_speed import race_dpo, race_sft

from .bench import tokenizer

ROWS = 1000


def dpo(bench):
    sets = {"PandaLM": ("pandalm", 2, 6), "ComVE": ("comve_pairs", 4, 16), "IMDb": ("imdb_edits", 2, 6)}
    for title, (name, *sizes) in sets.items():
        rows, words = bench.rows(f"{name}_train", ROWS), tokenizer(chat=name == "pandalm")
        for size, track in bench.sizes(*sizes):
            settings = {"per_device_train_batch_size": size, "max_length": 512}
            yield race_dpo(track, f"Cal-DPO, {title}, {size} pairs", rows, words, **settings)


def sft(bench):
    for title, name, *sizes in (("E2E", "e2e", 4, 24), ("ComVE", "comve", 8, 48)):
        for size, track in bench.sizes(*sizes):
            job = f"SFT, {title}, {size} rows"
            yield race_sft(track, job, bench.rows(f"{name}_train", ROWS), tokenizer(), size)


def unshared(bench):
    """The worst case: every token is supervised, nothing is padded, and only the first token is shared."""
    rng, words = random.Random(0), tokenizer()
    for length, track in bench.sizes(128, 1024):
        size, length = 2, max(length, 32)
        rows = [{"input_ids": [1, *rng.choices(range(2, len(words)), k=length - 1)]} for _ in range(size * 9)]
        job = f"Nothing to share, {size} x {length:,} tokens"
        yield race_sft(track, job, rows, words, size, lengths_vary=False)
