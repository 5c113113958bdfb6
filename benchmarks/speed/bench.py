"""What every job is given."""

import ctypes
import json
import random
import sys
from copy import copy
from pathlib import Path
from typing import NamedTuple

from transformers import AutoTokenizer

from trl_coverage.check.race import Track

MODEL = "HuggingFaceTB/SmolLM2-135M"
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


class Bench(NamedTuple):
    track: Track
    data: str
    smallest: bool

    def rows(self, name, most=None):
        """In a random order."""
        lines = Path(self.data, f"{name}.jsonl").read_text("utf-8").splitlines()
        return [json.loads(line) for line in random.Random(19).sample(lines, len(lines))[:most]]

    def sizes(self, small, large):
        """Each with its track. Short steps vary more, so twice as many are timed."""
        longer = copy(self.track)
        longer.turns *= 2
        return [(2, self.track)] if self.smallest else [(small, longer), (large, self.track)]


def tokenizer(chat=False):
    loaded = AutoTokenizer.from_pretrained(f"{MODEL}-Instruct" if chat else MODEL)
    loaded.pad_token = loaded.pad_token or loaded.eos_token
    return loaded


def keep_freed_memory():
    """As a tuned allocator does. Otherwise stock's large temporaries would spend much of their time in page faults."""
    if sys.platform == "linux":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
