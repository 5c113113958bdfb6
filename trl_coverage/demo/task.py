"""Writing equations a*b=c, with c modulo 97, from data that neglects most of the range of a.

Validity is exact and the valid set is known, so precision and recall need no model to judge them.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from pydantic import JsonValue
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

MODULUS = 97
PROMPT, END = "?", "<end>"
TOKENS_PER_SAMPLE = 4  # "12*", "34=", "20" and the end token


@dataclass(frozen=True)
class Multiplication:
    operands: range = range(10, 40)
    common: range = range(10, 20)  # the values of a that the data favours
    rare_share: float = 0.05  # of the rows, for all other values of a together

    def equations(self) -> list[str]:
        return [f"{a}*{b}={a * b % MODULUS:02d}" for a, b in product(self.operands, repeat=2)]

    def draw(self, count: int, seed: int) -> list[str]:
        """Training equations, with repeats."""
        is_common = np.array([a in self.common for a, _ in product(self.operands, repeat=2)])
        chances = np.where(is_common, (1 - self.rare_share) / is_common.sum(), self.rare_share / (~is_common).sum())
        return np.random.default_rng(seed).choice(self.equations(), size=count, p=chances).tolist()

    def references(self) -> dict[str, JsonValue]:
        """The one evaluation row: every valid equation counts equally."""
        return {"prompt": PROMPT, "clusters": [{"count": 1, "answers": [each]} for each in self.equations()]}

    def ceiling(self, training: list[str], budget: int) -> float:
        """The expected recall of drawing evenly from the equations seen: the best that memorising can do."""
        seen = len(set(training))
        return seen * (1 - (1 - 1 / seen) ** budget) / len(self.equations())

    def tokenizer(self) -> PreTrainedTokenizerFast:
        numbers = [f"{n}{sign}" for sign in "*=" for n in self.operands] + [f"{c:02d}" for c in range(MODULUS)]
        core = Tokenizer(models.WordLevel({token: at for at, token in enumerate([END, PROMPT, *numbers])}))
        core.pre_tokenizer = pre_tokenizers.Split(Regex(r"\?|\d\d[*=]?"), "isolated")
        core.decoder = decoders.Fuse()
        return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END)

    def model(self, seed: int, width: int = 96, layers: int = 2) -> LlamaForCausalLM:
        set_seed(seed)
        config = LlamaConfig(
            vocab_size=len(self.tokenizer()),
            hidden_size=width,
            intermediate_size=2 * width,
            num_hidden_layers=layers,
            num_attention_heads=4,
            max_position_embeddings=16,
            bos_token_id=None,
            eos_token_id=0,
            pad_token_id=0,
        )
        return LlamaForCausalLM(config)
