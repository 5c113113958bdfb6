"""A user's reward model, as the judge of which answers are usable."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError
from trl_coverage.sampling.prompting import in_format
from trl_coverage.scoring.loading import loading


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

    def __call__(self, prompt: Prompt, answers: Sequence[str]) -> NDArray:
        rewards = {answer: self.reward(prompt, answer) for answer in set(answers)}
        return np.array([rewards[answer] >= self.threshold for answer in answers])

    @torch.no_grad()
    def reward(self, prompt: Prompt, answer: str) -> float:
        """The mean over its windows, for a text that is longer than the model reads."""
        if has_template := bool(self.tokenizer.chat_template):
            turns = [*in_format(prompt, "chat").content, {"role": "assistant", "content": answer}]
            text = self.tokenizer.apply_chat_template(turns, tokenize=False, **prompt.template_kwargs)
        else:
            text = f"{prompt} {answer}"
        windows = self.tokenizer(
            text,
            add_special_tokens=not has_template,
            truncation=True,
            max_length=self._window,
            return_overflowing_tokens=True,
        )["input_ids"]
        logits = torch.cat(
            [self.model(torch.tensor([ids], device=self.model.device)).logits for ids in windows]
        ).float()
        against = logits[:, :-1].logsumexp(dim=1) if logits.size(1) > 1 else 0
        return float((logits[:, -1] - against).mean())
