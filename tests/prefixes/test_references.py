"""A reference that has moved is never remembered."""

import copy

import pytest
from transformers import TrainerCallback
from trl import DPOConfig, DPOTrainer

from tests.support.data import pairs
from tests.support.models import save_tiny_model, save_trained_adapter
from tests.support.training import dpo, logged
from trl_coverage import share_prefixes

STOCK_DPO = {"trainer": DPOTrainer, "config": DPOConfig}


def negate_a_layer(trainer):
    trainer.ref_model.model.layers[1].mlp.up_proj.weight.data.neg_()


def move_one_embedding(trainer):
    trainer.ref_model.model.embed_tokens.weight.data[5, 0] += 0.5


def replace_it(trainer):
    trainer.ref_model = copy.deepcopy(trainer.model).eval()


def move_the_base(trainer):
    trainer.model.get_base_model().model.norm.weight.data.mul_(1.2)


def scale_the_frozen_adapter(trainer):
    trainer.model.get_base_model().model.layers[0].mlp.up_proj.set_scale("ref", 0.5)


@pytest.mark.parametrize(
    "move", [negate_a_layer, move_one_embedding, replace_it, move_the_base, scale_the_frozen_adapter]
)
def test_a_reference_moved_during_training_is_scored_again(tiny, move):
    model = save_trained_adapter(tiny, "adapter") if move in (move_the_base, scale_the_frozen_adapter) else tiny

    def run(shares):
        class Move(TrainerCallback):
            def on_step_begin(self, args, state, control, **_):
                if state.global_step == 2:
                    move(trainer)

        trainer = dpo(model, pairs(8), num_train_epochs=3, share_prefixes=shares, drift_steps=1, callbacks=[Move()])
        trainer.train()
        return trainer

    shared = run(True)
    assert logged(shared, "rewards/chosen") == pytest.approx(logged(run(False), "rewards/chosen"), abs=1e-4)
    after = shared.evaluate(shared.train_dataset)["eval_rewards/chosen"]
    assert logged(shared, "drift/chosen")[-1] == pytest.approx(after, abs=1e-4)


def test_a_model_that_cannot_share_remembers_no_reference():
    trainer, calls = dpo(save_tiny_model("bloom", model_type="bloom"), pairs(8), num_train_epochs=3, **STOCK_DPO), []
    share_prefixes(trainer)
    trainer.ref_model.base_model.register_forward_hook(lambda *_: calls.append(1))
    trainer.train()
    assert len(calls) == 1 + 3  # the comparison fails at its second pass


def test_pairs_that_differ_only_in_one_side_or_in_where_the_prompt_ends_are_remembered_apart(tiny):
    sides = [("ab", "cd", "ce"), ("ab", "cd", "cf"), ("ab", "cg", "ce"), ("abc", "d", "e")]
    rows = [dict(zip(("prompt", "chosen", "rejected"), each, strict=True)) for each in sides]
    still = {"learning_rate": 0, "num_train_epochs": 2, "per_device_train_batch_size": 1, "drift_steps": 0}
    trainer, passes = dpo(tiny, rows, **still), []
    trainer.ref_model.base_model.register_forward_hook(lambda *_: passes.append(trainer.state.epoch))
    trainer.train()
    assert passes and max(passes) < 1, "the second epoch must use what is remembered"
    for side in ("chosen", "rejected"):
        assert logged(trainer, f"rewards/{side}") == pytest.approx([0] * 8, abs=1e-5)
