"""Stratified samples avoid each other, and each alone is an exact draw."""

from collections import Counter, defaultdict

import pytest
import torch

from tests.support.models import make_model
from tests.support.sampling import PROMPTS, TOKENIZER, assert_fits, drawn, next_logits
from trl_coverage import sample

START = TOKENIZER("ab")["input_ids"]


@pytest.mark.parametrize("cut", [{}, {"top_k": 3}], ids=str)
def test_after_every_history_each_token_gets_its_share_to_within_one(cut):
    model, after = make_model(), defaultdict(list)
    for each in sample(
        model, TOKENIZER, ["ab"], temperatures=[0.5], num_samples=200, max_new_tokens=3, stratified=True, **cut
    ):
        for at, token in enumerate(each.token_ids):
            after[tuple(each.token_ids[:at])].append(token)
    assert sum(len(tokens) > 5 for tokens in after.values()) > 5
    for history, tokens in after.items():
        logits = next_logits(model, [*START, *history]) / 0.5
        chances = logits.masked_fill(logits < logits.topk(cut.get("top_k", len(logits))).values[-1], -1e9).softmax(0)
        counts = torch.bincount(torch.tensor(tokens), minlength=len(chances))
        assert ((counts - len(tokens) * chances).abs() < 1.001).all()


@pytest.mark.parametrize("index", [0, 3])
def test_any_one_sample_follows_the_model(index):
    model, options = make_model(), {"temperatures": [0.4], "num_samples": 4, "max_new_tokens": 2, "batch_size": 4000}
    sets = sample(model, TOKENIZER, ["ab"] * 2000, stratified=True, **options)  # a repeated prompt gets new samples
    first = (next_logits(model, START) / 0.4).softmax(0)
    second = torch.stack([(next_logits(model, [*START, token]) / 0.4).softmax(0) for token in range(len(first))])
    second[0] = torch.eye(len(first))[0]  # the end token has no second
    pairs = [[*each.token_ids, 0][:2] for each in sets if each.sample_index == index]
    assert_fits([a * len(first) + b for a, b in pairs], (first[:, None] * second).flatten())


def test_the_samples_do_not_depend_on_the_batch(each_path):
    model, options = make_model(), {"temperatures": [0, 0.5], "num_samples": 9, "max_new_tokens": 5, "stratified": True}
    whole, *others = (drawn(sample(model, TOKENIZER, PROMPTS, batch_size=size, **options)) for size in (128, 4))
    assert others == [whole] and len({tuple(tokens) for _, t, _, tokens in whole if t == 0}) <= len(PROMPTS)


def test_they_repeat_less_than_independent_samples():
    def distinct(stratified):
        options = {"temperatures": [0.7], "num_samples": 8, "max_new_tokens": 1, "stratified": stratified}
        return len(Counter((s.prompt_index, s.text) for s in sample(make_model(), TOKENIZER, PROMPTS * 25, **options)))

    assert distinct(True) > 1.1 * distinct(False)
