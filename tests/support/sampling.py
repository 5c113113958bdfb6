"""Checking what a sampler draws against plain forward passes."""

import numpy as np
import torch
from scipy import stats

from trl_coverage.prefixes.comparison import runs_on_trees

from .models import make_tokenizer

TOKENIZER = make_tokenizer()
PROMPTS = ["ab", "a much longer prompt", "xyz", "cd"]


def next_logits(model, ids):
    with torch.no_grad():
        return model.eval()(input_ids=torch.tensor([ids])).logits[0, -1].double()


def compared(model):
    """With the passes of the comparison behind it, for a test that counts passes."""
    runs_on_trees(model, 1)
    return model


def drawn(samples):
    return [(each.prompt_index, each.temperature, each.sample_index, each.token_ids) for each in samples]


def assert_fits(tokens, chances):
    counts, expected = np.bincount(tokens, minlength=len(chances)), len(tokens) * chances.numpy()
    assert not counts[expected == 0].any()
    common = expected >= 5
    merged = [np.append(each[common], each[~common].sum() + 1e-9) for each in (counts, expected)]
    assert stats.chisquare(*merged).pvalue > 1e-3
