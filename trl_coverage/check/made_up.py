"""Random models, and random text with the lengths and the overlaps of real data sets."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerFast

from trl_coverage.data.types import Row

END = "<end>"


class Shape(NamedTuple):
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    initializer_range: float = 0.02


TINY = Shape(256, 128, 256, 2, 4, 2, 0.1)  # wide enough weights that tokens differ in probability
ONE_BILLION = Shape(49152, 2048, 8192, 16, 32, 8)
SEVEN_BILLION = Shape(32000, 4096, 11008, 32, 32, 32)  # no grouped keys, so the largest cache of its class


def random_model(shape: Shape, dtype: torch.dtype, device: str, window: int | None = None) -> PreTrainedModel:
    settings = {"max_position_embeddings": 8192, "eos_token_id": 0, "bos_token_id": None, "sliding_window": window}
    config = AutoConfig.for_model("mistral" if window else "llama", **shape._asdict(), **settings)
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


@cache
def word_tokenizer(size: int) -> PreTrainedTokenizerFast:
    core = Tokenizer(models.WordLevel({END: 0} | {f"w{n}": n for n in range(1, size)}, unk_token=END))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END)


class Writer:
    def __init__(self, vocabulary: int) -> None:
        self.vocabulary, self.rng = vocabulary, np.random.default_rng(0)

    def text(self, median: int, spread: float = 0.6) -> str:
        """Lengths are log-normal, and at most three times their median."""
        length = np.clip(round(median * self.rng.lognormal(sigma=spread)), 1, 3 * median)
        return "".join(f" w{n}" for n in self.rng.integers(1, self.vocabulary, size=length))

    def pairs(self, count: int, prompt: int, answer: int) -> list[Row]:
        return [
            {"prompt": self.text(prompt), "chosen": self.text(answer), "rejected": self.text(answer)}
            for _ in range(count)
        ]

    def answers(self, prompts: int, each: int, prompt: int, answer: int) -> list[Row]:
        """The answers to a prompt open in one of two ways."""
        asked = [(self.text(prompt, 0.3), [self.text(2, 0), self.text(2, 0)]) for _ in range(prompts)]
        return [
            {"prompt": text, "completion": openings[n % 2] + self.text(answer, 0.3)}
            for text, openings in asked
            for n in range(each)
        ]
