"""Training leaves nothing of ours on the policy or the reference, and remembers no reference that has moved."""

import contextlib
import copy
import io
import pickle

import pytest
import torch
from transformers import TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from tests.support.data import completions, pairs
from tests.support.models import logits, lora, save_tiny_model, save_trained_adapter
from tests.support.training import Killed, dpo, logged, sft
from trl_coverage import share_prefixes
from trl_coverage.compat.swapping import swapped

STOCK_DPO = {"trainer": DPOTrainer, "config": DPOConfig}


def traces(model):
    """Each module's attributes by name, with its hooks, its rates and the origin of its `forward`."""
    return {
        name: {
            key: len(value) if "hooks" in key else getattr(value, "__module__", None) if key == "forward" else value
            for key, value in vars(module).items()
            if "hooks" in key or key == "forward" or isinstance(value, float)
        }
        for name, module in model.named_modules()
    }


def fail(*_):
    raise Killed


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("adapter", [None, lora()], ids=["full", "lora"])
@pytest.mark.parametrize("kind", ["sft", "dpo"])
def test_the_models_end_as_stock_trl_leaves_them(kind, adapter, fails):
    folder, settings = save_tiny_model("noisy", attention_dropout=0.25), {"peft_config": adapter}
    if kind == "sft":
        stock = sft(folder, completions(4), trainer=SFTTrainer, config=SFTConfig, **settings)
        ours = sft(folder, completions(4), loss_type="gem", **settings)
    else:
        stock, ours = dpo(folder, pairs(4), **STOCK_DPO, **settings), dpo(folder, pairs(4), **settings)
    stock.train()
    with contextlib.ExitStack() as stack:
        if fails:  # in the middle of a forward pass
            stack.enter_context(ours.model.get_input_embeddings().register_forward_hook(fail))
            stack.enter_context(pytest.raises(Killed))
        ours.train()

    assert ours.model.generation_config == stock.model.generation_config
    for role in ("model", "ref_model"):
        if (model := getattr(ours, role, None)) is not None:
            assert traces(model) == traces(getattr(stock, role))
            torch.save(model, io.BytesIO())
            for duplicate in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
                torch.testing.assert_close(logits(duplicate), logits(model))


def test_overlapping_swaps_end_in_any_order():
    class Settings:
        inherited = "class"

    target = Settings()
    target.own = "own"
    first, second = swapped(target, own=1, inherited=1), swapped(target, own=2, inherited=2)
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert vars(target) == {"own": 2, "inherited": 2}
    second.__exit__(None, None, None)
    assert vars(target) == {"own": "own"}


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
    assert len(calls) == 3


def test_attention_changed_after_sharing_began_takes_the_stock_path(tiny, capsys):
    trainer = sft(tiny, completions(4))
    trainer.model.config.is_causal = False
    trainer.train()
    assert "Prefix sharing is off: its attention is not causal" in capsys.readouterr().out
