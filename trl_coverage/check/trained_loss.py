"""Whether a trainer's gradient is that of our loss, as computed from plain logits and without TRL.

It is run as a program, with the loss's name. See `training.common.proof`.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from trl_coverage.core.versions import TESTED
from trl_coverage.data.types import Row
from trl_coverage.objectives.preference import MARGIN_LOSSES, calibrated_loss, fixed_rewards
from trl_coverage.objectives.sft import OBJECTIVES
from trl_coverage.objectives.tokens import IGNORED, Tokens

from .gradients import ALLOWED, LastGradient, flat_gradient
from .made_up import END, TINY, Writer, random_model, word_tokenizer
from .trainers import OUR_DPO, OUR_SFT, silence, trained

BETA, MICRO_BATCH = 0.5, 8  # of 12 rows, so that the step's two batches weigh differently
Batch = dict[str, Tensor]


def gradient_error(loss_type: str) -> float:
    """Of one optimizer step, relative to the right gradient's length."""
    model, last, writer = random_model(TINY, torch.float32, "cpu"), LastGradient(), Writer(TINY.vocab_size)
    parts: dict[str, Any] = {"model": model, "callbacks": [last], "processing_class": word_tokenizer(TINY.vocab_size)}
    settings: dict[str, Any] = {
        "use_cpu": True,
        "bf16": False,
        "max_steps": 1,
        "per_device_train_batch_size": MICRO_BATCH,
        "gradient_accumulation_steps": 2,
        "train_sampling_strategy": "sequential",
        "max_grad_norm": 0,
    }
    if loss_type in MARGIN_LOSSES:
        parts["ref_model"] = random_model(TINY._replace(initializer_range=0.09), torch.float32, "cpu")
        kind, rows = OUR_DPO, writer.pairs(12, 10, 5)
        settings |= {"loss_type": [loss_type], "beta": BETA, "calibration_weight": 1.0}
        _preference_loss(loss_type, model, parts["ref_model"], rows).backward()
    else:
        kind, rows, settings["loss_type"] = OUR_SFT, writer.answers(3, 4, 20, 10), loss_type
        _supervised_loss(loss_type, model, rows).backward()
    wanted = flat_gradient(model)
    model.zero_grad()
    trained(kind, rows, parts, settings)
    return float((last.flat - wanted).norm() / wanted.norm())


def _batch(rows: Sequence[Row], column: str) -> Batch:
    encode = word_tokenizer(TINY.vocab_size).encode
    texts = [(encode(row["prompt"]), encode(f"{row[column]} {END}")) for row in rows]
    ids = [torch.tensor(prompt + answer) for prompt, answer in texts]
    labels = [torch.tensor([IGNORED] * len(prompt) + answer) for prompt, answer in texts]
    return {"input_ids": pad_sequence(ids, True), "labels": pad_sequence(labels, True, IGNORED)}


def _log_probs(model: PreTrainedModel, batch: Batch, temperature: float = 1) -> Tensor:
    """[B, T - 1], and 0 where nothing is supervised."""
    logits = model(input_ids=batch["input_ids"]).logits[:, :-1] / temperature
    return -torch.nn.functional.cross_entropy(logits.mT, batch["labels"][:, 1:], reduction="none")


def _supervised_loss(loss_type: str, model: PreTrainedModel, rows: list[Row]) -> Tensor:
    objective, total, count = OBJECTIVES[loss_type](), torch.zeros(()), 0
    batches = [_batch(part, "completion") for part in (rows[:MICRO_BATCH], rows[MICRO_BATCH:])]
    objective.prepare(lambda: batches)
    objective.start_from({})
    for batch in batches:
        mask = batch["labels"][:, 1:] != IGNORED
        tokens = Tokens.from_batch(_log_probs(model, batch), mask)
        tempered = _log_probs(model, batch, objective.temperature or 1)[mask]
        weights, values = objective.terms(
            replace(tokens, batch=batch, tempered_log_probs=tempered, start_log_q=tokens.log_q)
        )
        total, count = (
            total - (weights.detach().clamp(max=objective.max_token_weight) * values).sum(),
            count + len(values),
        )
    return total / count


def _preference_loss(loss_type: str, model: PreTrainedModel, reference: PreTrainedModel, rows: list[Row]) -> Tensor:
    batches = [_batch(rows, side) for side in ("chosen", "rejected")]
    ratios = torch.stack(
        [(_log_probs(model, each) - _log_probs(reference, each).detach()).sum(1) for each in batches], 1
    )
    return calibrated_loss(loss_type, ratios, fixed_rewards(len(rows), ratios.device), BETA, 1.0).mean()


def main(loss_type: str) -> int:
    """Its last line goes into a message."""
    silence()
    TESTED.clear()  # or the trainer would start this program again
    try:
        error = gradient_error(loss_type)
    except Exception as failure:
        print(f"training `{loss_type}` fails with {type(failure).__name__}: {' '.join(str(failure).split())[:300]}")
        return 1
    is_right = error <= ALLOWED["float32"]
    print(f"the gradient {'is' if is_right else 'is not'} that of `{loss_type}` (relative error {error:.1g})")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
