"""Continuing a saved adapter, in full precision and in 4 bits."""

from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, TrainingArguments

from tests.support import oracle
from tests.support.data import as_chat, completions, pairs
from tests.support.models import CHAT_TEMPLATE, logits, lora, make_tokenizer, save_tiny_model, save_trained_adapter
from tests.support.training import IS_OLDEST_TRL, assert_same_steps, dpo, gradients_of, logged, sft, weights_of
from trl_coverage.errors import SetupError


@pytest.fixture
def adapter(tiny):
    return save_trained_adapter(tiny, "adapter")


def merged64(base, folder):
    return PeftModel.from_pretrained(oracle.load64(base), folder).merge_and_unload()


@pytest.mark.parametrize("precompute", [False, True])
def test_dpo_continues_an_adapter_against_a_frozen_copy_of_it(tiny, adapter, precompute):
    rows = pairs(16)
    trainer = dpo(Path(adapter), rows, precompute_ref_log_probs=precompute)
    frozen = {name: weight for name, weight in weights_of(trainer.model).items() if ".default." not in name}
    trainer.train()
    trainer.save_model("result")

    assert logged(trainer, "rewards/chosen")[0] == pytest.approx(0, abs=1e-6)
    assert any(".ref." in name for name in frozen)
    assert all(torch.equal(weight, trainer.model.get_parameter(name)) for name, weight in frozen.items())
    start, end = merged64(tiny, adapter), merged64(tiny, "result")
    moved = 0.1 * torch.stack([oracle.log_ratios(end, start, row)[0] for row in rows]).mean().item()
    assert abs(moved) > 0.01 and logged(trainer, "drift/chosen")[-1] == pytest.approx(moved, rel=1e-3)


def test_sft_continues_an_adapter(tiny, adapter):
    rows, start = completions(8), merged64(tiny, adapter)
    trainer = sft(adapter, rows, loss_type="gold")
    trainer.train()
    trainer.save_model("result")
    nll = -torch.cat([oracle.log_probs(start, *oracle.encode(**row)) for row in rows]).mean().item()
    assert logged(trainer, "nll") == pytest.approx([nll], rel=1e-5)
    assert not torch.allclose(logits(trainer.model).double(), logits(start))
    torch.testing.assert_close(logits(AutoPeftModelForCausalLM.from_pretrained("result")), logits(trainer.model))


def test_the_tokenizer_is_the_adapters_or_else_its_bases(tiny, adapter):
    make_tokenizer(f"9{CHAT_TEMPLATE}").save_pretrained(adapter)
    assert dpo(adapter, list(map(as_chat, pairs(2)))).processing_class.chat_template == f"9{CHAT_TEMPLATE}"
    for path in Path(adapter).glob("tokenizer*"):
        path.unlink()
    assert dpo(adapter, pairs(2)).processing_class.chat_template == CHAT_TEMPLATE


def test_an_adapter_that_added_tokens_continues():
    base = save_tiny_model("base", chat_template=None)
    make_tokenizer(f"<new>{CHAT_TEMPLATE}", special=["<new>"]).save_pretrained("template")
    first = sft(base, list(map(as_chat, completions(8))), chat_template_path="template", peft_config=lora())
    first.train()
    first.save_model("adapter")
    second = dpo("adapter", list(map(as_chat, pairs(8))))
    tokens = torch.tensor([first.processing_class("<new>abc")["input_ids"]])
    torch.testing.assert_close(*(each.model.eval()(input_ids=tokens).logits for each in (first, second)))
    if IS_OLDEST_TRL:  # its copy of the adapter leaves out the new tokens' embeddings
        with pytest.raises(SetupError, match="step-0 rewards are not zero"):
            second.train()
        return
    second.train()
    assert logged(second, "rewards/chosen") == [0]


def test_a_lora_config_must_agree_with_the_adapter(adapter):
    assert sft(adapter, completions(2), peft_config=lora(lora_dropout=0.3)).model.active_peft_config.lora_dropout == 0.3
    for conflict, message in [({"r": 8}, "r=4"), ({"target_modules": ["q_proj"]}, "other layers")]:
        with pytest.raises(SetupError, match=message):
            sft(adapter, completions(2), peft_config=lora(**conflict))


@pytest.mark.parametrize("bf16", [False, True])
def test_qlora_trains_and_its_adapter_continues(bf16):
    base = save_tiny_model("base", hidden_size=64, intermediate_size=128)
    four_bits = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4"), "bf16": bf16}
    adam = {"optim": "adamw_torch", "learning_rate": 3e-3, "max_steps": 4, **four_bits}
    first = sft(base, completions(8), loss_type="c_div", peft_config=lora(), **adam)
    first.train()
    first.save_model("adapter")
    second = dpo("adapter", pairs(8), **adam)
    second.train()

    for trainer, key in [(first, "nll"), (second, "loss")]:
        assert any(parameter.dtype == torch.uint8 for parameter in trainer.model.parameters())
        assert logged(trainer, key)[-1] < 0.95 * logged(trainer, key)[0]
    assert logged(second, "rewards/chosen")[0] == pytest.approx(0, abs=1e-6)
    plain = AutoModelForCausalLM.from_pretrained(base)
    assert not torch.allclose(logits(plain), logits(PeftModel.from_pretrained(plain, "adapter")))


def test_a_saved_adapter_continues_under_plain_training_arguments(tiny):
    adapter, rows = save_trained_adapter(tiny, "adapter"), completions(8)
    plain = sft(adapter, rows, config=TrainingArguments)
    assert_same_steps(gradients_of(plain), gradients_of(sft(adapter, rows)))


@pytest.mark.parametrize("shares", [False, True])
def test_gradients_still_cross_four_bit_layers_after_an_evaluation(shares):
    base = save_tiny_model("base", hidden_size=64)
    adapter = save_trained_adapter(base, "adapter")

    def build(**settings):
        four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        return sft(adapter, completions(8), quantization_config=four_bits, **settings)

    evaluated = build(share_prefixes=shares, eval_dataset=completions(8), eval_on_start=True)
    assert_same_steps(gradients_of(evaluated), gradients_of(build(share_prefixes=False)), tolerance=0.02)
