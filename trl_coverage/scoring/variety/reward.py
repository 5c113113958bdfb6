"""A user's reward model, as the judge of which answers are usable."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from trl_coverage.compat.products import quick_products
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError
from trl_coverage.sampling.local.room import tokens_per_pass
from trl_coverage.sampling.prompting import in_format
from trl_coverage.scoring.loading import loading
from trl_coverage.scoring.remembered import Remembered

from .soundness import Asked


class RewardModel:
    """The reward of a classifier with several labels is the log-odds of its last one."""

    def __init__(self, name: str, threshold: float, device: str) -> None:
        with loading("reward", name):
            self.tokenizer = AutoTokenizer.from_pretrained(name)
            self.model, report = AutoModelForSequenceClassification.from_pretrained(
                name, dtype=torch.float32 if device == "cpu" else "auto", output_loading_info=True
            )
        if report["missing_keys"]:
            raise SetupError(f"`reward_model` {name} has no trained reward head, so its rewards would be random.")
        self.threshold, positions = threshold, getattr(self.model.config, "max_position_embeddings", None)
        self._window = min(self.tokenizer.model_max_length, positions or 2**20)
        self.model.to(device).eval()
        self._known = Remembered[str, float]()

    def __call__(self, asked: Sequence[Asked]) -> list[NDArray]:
        return [rewards >= self.threshold for rewards in self.rewards(asked)]

    def rewards(self, asked: Sequence[Asked]) -> list[NDArray]:
        texts = [self._text(prompt, answer) for prompt, answers in asked for answer in answers]
        found = iter(self._known.of(texts, self._rewards_of))
        return [np.fromiter(found, float, len(answers)) for _, answers in asked]

    def _text(self, prompt: Prompt, answer: str) -> str:
        if not self.tokenizer.chat_template:
            return f"{prompt} {answer}"
        turns = [*in_format(prompt, "chat").content, {"role": "assistant", "content": answer}]
        return self.tokenizer.apply_chat_template(turns, tokenize=False, **prompt.template_kwargs)

    def _rewards_of(self, texts: list[str]) -> NDArray:
        """The mean over its windows, for a text that is longer than the model reads."""
        encoded = self.tokenizer(
            texts,
            add_special_tokens=not self.tokenizer.chat_template,
            truncation=True,
            max_length=self._window,
            return_overflowing_tokens=True,
        )
        windows, owners = encoded["input_ids"], encoded["overflow_to_sample_mapping"]
        by_length, rewards = defaultdict(list), np.zeros(len(windows))
        for at, ids in enumerate(windows):  # models differ in how they take padding, so none is padded
            by_length[len(ids)].append(at)
        takes_batches = self.model.config.get_text_config().pad_token_id is not None
        for length, places in by_length.items():
            size = max(tokens_per_pass(self.model.device) // length, 1) if takes_batches else 1
            for some in (places[start : start + size] for start in range(0, len(places), size)):
                rewards[some] = self._read([windows[at] for at in some])
        return np.bincount(owners, rewards) / np.bincount(owners)

    @torch.no_grad()
    def _read(self, windows: list[list[int]]) -> list[float]:
        with quick_products(self.model.device):
            logits = self.model(torch.tensor(windows, device=self.model.device)).logits.float()
        against = logits[:, :-1].logsumexp(dim=1) if logits.size(1) > 1 else 0
        return (logits[:, -1] - against).tolist()
