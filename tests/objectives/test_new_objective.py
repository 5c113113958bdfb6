"""An objective that is nothing but its class can ask for the start model, a temperature, the data and state."""

import copy
from dataclasses import dataclass

import pytest
import torch
from peft import PeftModel, PromptTuningConfig

from tests.support import oracle
from tests.support.data import completions
from tests.support.models import lora, save_tiny_model, save_trained_adapter
from tests.support.training import KillAfter, Killed, assert_same_steps, chunks, gradients_of, logged, sft
from trl_coverage.objectives.base import Objective, Terms, setting
from trl_coverage.objectives.sft import OBJECTIVES

ROWS = completions(24)


@dataclass
class Anchored(Objective):
    """NLL, plus the squared distance from the start model's log-probabilities."""

    needs_start_model = True
    anchor_weight: float = setting(2.0, "The weight of the distance.", "at least 0", lambda weight: weight >= 0)

    def terms(self, tokens):
        distance = (tokens.log_probs - tokens.start_log_q).square()
        return Terms(self.weights(tokens), tokens.log_probs - self.anchor_weight * distance)


class Counting(Objective):
    """A step weighs the share of the data's tokens that came before it."""

    def prepare(self, batches):
        self.total = sum(int((batch["labels"] != -100).sum()) for batch in batches())

    def start_from(self, state):
        self.before, self.now = state.get("before", 1), 0

    def weights(self, tokens):
        return torch.full_like(tokens.log_q, self.before / self.total)

    def observe(self, tokens):
        self.now += len(tokens.log_q)

    def end_step(self, gather):
        self.before, self.now = self.before + sum(gather(self.now)), 0
        return {"before": self.before}


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setitem(OBJECTIVES, "anchored", Anchored)
    monkeypatch.setitem(OBJECTIVES, "counting", Counting)


@pytest.mark.parametrize("shares", [True, False])
@pytest.mark.parametrize("kind", ["full", "new adapter", "saved adapter"])
def test_the_start_model_is_the_one_before_training(tiny, kind, shares):
    model = save_trained_adapter(tiny, "adapter") if kind == "saved adapter" else tiny
    adapter = lora() if kind == "new adapter" else None
    trainer = sft(model, ROWS, loss_type="anchored", peft_config=adapter, share_prefixes=shares, learning_rate=0.05)
    assert (trainer.ref_model is None) == (kind == "new adapter")
    policy = oracle.load64(tiny)
    if kind != "full":
        trainer.save_model("start")
        policy = PeftModel.from_pretrained(policy, "start", is_trainable=True).double()
    start, expected = copy.deepcopy(policy), []
    trained = {name: each for name, each in policy.named_parameters() if each.requires_grad}
    for rows in chunks(ROWS, 8):
        now, then = (
            torch.cat([oracle.log_probs(each, *oracle.encode(**row)) for row in rows]) for each in (policy, start)
        )
        loss = (2 * (now - then.detach()) ** 2 - now).mean()
        expected.append(dict(zip(trained, torch.autograd.grad(loss, list(trained.values())), strict=True)))
        for name, gradient in expected[-1].items():
            trained[name].data -= 0.05 * gradient
    assert_same_steps(gradients_of(trainer), expected)
    assert logged(trainer, "loss")[-1] > logged(trainer, "nll")[-1] + 1e-3, "the distance must count"


def test_what_it_prepares_and_keeps_survives_a_kill(tiny):
    saving = {"loss_type": "counting", "save_strategy": "steps", "save_steps": 2}
    with pytest.raises(Killed):
        sft(tiny, ROWS, callbacks=[KillAfter(2)], **saving).train()
    resumed = sft(tiny, ROWS, **saving)
    resumed.train(resume_from_checkpoint=True)
    lengths = [len(row["completion"]) + 1 for row in ROWS]
    expected = [(1 + sum(lengths[:start])) / sum(lengths) for start in (0, 8, 16)]
    assert logged(resumed, "coverage/weight_mean") == pytest.approx(expected)


def test_the_second_temperature_follows_a_capped_head():
    folder = save_tiny_model("capped", model_type="gemma2", head_dim=8, final_logit_softcapping=2.0)
    model = oracle.load64(folder)
    expected = -0.5 * torch.cat([oracle.log_probs(model, *oracle.encode(**row), 0.5) for row in ROWS[:8]]).mean()
    loss = sft(folder, ROWS[:8], loss_type="gem", gem_beta=0.5).train().training_loss
    assert loss == pytest.approx(expected.item(), rel=1e-4)


def test_the_second_temperature_skips_a_soft_prompt(tiny):
    def run(**settings):
        adapter = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        return gradients_of(sft(tiny, ROWS[:8], peft_config=adapter, **settings))

    assert_same_steps(run(loss_type="gem", gem_beta=1.0), run(loss_type="tailr", tailr_gamma=1e-12))
