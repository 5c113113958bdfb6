"""Training leaves nothing of ours on the policy or the reference."""

import contextlib
import copy
import io
import pickle

import pytest
import torch
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from tests.support.data import completions, pairs
from tests.support.models import logits, lora, save_tiny_model
from tests.support.training import Killed, dpo, sft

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


def test_attention_changed_after_sharing_began_takes_the_stock_path(tiny, capsys):
    trainer = sft(tiny, completions(4))
    trainer.model.config.is_causal = False
    trainer.train()
    assert "Prefix sharing is off: its attention is not causal" in capsys.readouterr().out
