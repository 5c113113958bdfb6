"""What we do with TRL's logits-free head, against the model's own logits."""

import pytest
import torch
from trl.trainer.utils import add_fused_lm_head

from tests.support.models import make_model
from trl_coverage.compat.fused_head import HeadTap, head_tiles_for
from trl_coverage.compat.tempered_head import also_tempered

TOKENS = torch.arange(4, 16).view(2, 6)
CALL = {"input_ids": TOKENS, "labels": TOKENS, "fused_lm_head": True}


@pytest.fixture
def model():
    model = make_model(vocab_size=1100)  # several of the smallest tiles
    add_fused_lm_head(model)
    return model


def from_logits(model, temperature):
    log_probs = (model(input_ids=TOKENS).logits[:, :-1] / temperature).log_softmax(dim=-1)
    return log_probs.gather(-1, TOKENS[:, 1:, None])[..., 0]


def test_a_second_temperature_comes_beside_the_first_and_only_within_the_block(model):
    with also_tempered(model, 0.4):
        output, expected = model(**CALL), from_logits(model, 0.4)
    torch.testing.assert_close(output.tempered_log_probs, expected)
    torch.testing.assert_close(output.log_probs, from_logits(model, 1))
    assert "tempered_log_probs" not in model(**CALL)


def test_small_tiles_change_no_value(model):
    with head_tiles_for(torch.device("cpu"), positions=2**20):
        torch.testing.assert_close(model(**CALL).log_probs, from_logits(model, 1))


def test_the_tap_sees_only_calls_for_the_head(model):
    seen = []
    tap = HeadTap(model, lambda output, _: seen.append(output))
    tap(input_ids=TOKENS)
    output = tap(**CALL)
    assert len(seen) == 1 and seen[0] is output and tap.config is model.config
