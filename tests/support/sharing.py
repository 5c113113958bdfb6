"""Running a stock trainer with and without prefix sharing."""

import copy
import traceback
from collections import Counter

import pytest
import torch
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from trl_coverage import share_prefixes
from trl_coverage.prefixes.comparison import disagreement

from .data import completions
from .models import make_tokenizer
from .training import assert_same_steps, gradients_of, logged, sft

STOCK_SFT, STOCK_DPO = {"trainer": SFTTrainer, "config": SFTConfig}, {"trainer": DPOTrainer, "config": DPOConfig}
PROMPTS = ["a long first prompt?", "a long second prompt?", "b?"]
ROWS = [{"prompt": PROMPTS[at % 3], "completion": row["completion"]} for at, row in enumerate(completions(16))]


def tokens_run(model):
    """A running count of the tokens that the model has embedded, with gradients and without, but for the comparison."""
    counts = Counter()

    def count(_, args):
        if not any(frame.f_code is disagreement.__code__ for frame, _ in traceback.walk_stack(None)):
            counts.update({torch.is_grad_enabled(): args[0].numel()})

    model.get_input_embeddings().register_forward_pre_hook(count)
    return counts


def assert_sharing_changes_nothing(build, tolerance=1e-4):
    """Returns the share of the stock path's tokens that were run."""
    stock, shared = build(), build()
    share_prefixes(shared)
    counts = [tokens_run(trainer.model) for trainer in (stock, shared)]
    assert_same_steps(gradients_of(shared), gradients_of(stock), tolerance)
    for key in stock.state.log_history[0].keys() - {"step", "epoch"}:
        assert logged(shared, key) == pytest.approx(logged(stock, key), rel=10 * tolerance, abs=tolerance), key
    return counts[1].total() / counts[0].total()


def sft_on(model, rows=ROWS, **settings):
    return lambda: sft(
        copy.deepcopy(model), rows, processing_class=make_tokenizer(), **STOCK_SFT, **copy.deepcopy(settings)
    )
