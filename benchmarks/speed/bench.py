"""What every job is given."""

import ctypes
import json
import random
import sys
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

    def sizes(self, *full):
        return (2,) if self.smallest else full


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
