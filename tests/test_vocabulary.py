"""An adapter trained under another tokenizer's chat template loads again, continues and merges."""

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from trl_coverage.errors import SetupError

from .support.data import as_chat, completions, pairs
from .support.models import CHAT_TEMPLATE, QUIET, lora, make_tokenizer, save_tiny_model, save_trained_adapter
from .support.training import dpo, logged, sft

CHATS = list(map(as_chat, completions(8)))
PADDED, TIED = {"vocab_size": 200}, {"tie_word_embeddings": True}
MODELS = {
    "plain": {},
    "padded": PADDED,
    "tied": TIED,
    "padded and tied": PADDED | TIED,
    "gpt2": {"model_type": "gpt2", **QUIET},
    "gpt_neox": {"model_type": "gpt_neox"},
}


def save_donor(new_end=True):
    donor = make_tokenizer(CHAT_TEMPLATE.replace("<eos>", "<end>") if new_end else CHAT_TEMPLATE)
    if new_end:
        donor.add_special_tokens({"eos_token": "<end>"})
    donor.save_pretrained("donor")
    return "donor"


def trained(config, new_end=True, **settings):
    base = save_tiny_model("base", chat_template=None, **config)
    trainer = sft(base, CHATS, chat_template_path=save_donor(new_end), peft_config=lora(), **settings)
    trainer.train()
    trainer.save_model("adapter")
    return trainer


def assert_same_logits(actual, trainer):
    tokens = torch.arange(len(AutoTokenizer.from_pretrained("adapter")))[None]  # the new ones too
    with torch.no_grad():
        expected = trainer.model.eval()(input_ids=tokens).logits
        torch.testing.assert_close(actual.eval()(input_ids=tokens).logits, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("name", "new_end"), [*((name, True) for name in MODELS), ("padded", False)])
def test_it_loads_continues_and_merges(name, new_end):
    trainer = trained(MODELS[name], new_end)
    loaded = AutoPeftModelForCausalLM.from_pretrained("adapter")
    assert_same_logits(loaded, trainer)
    loaded.merge_and_unload().save_pretrained("merged")
    assert_same_logits(AutoModelForCausalLM.from_pretrained("merged"), trainer)
    assert_same_logits(sft("adapter", CHATS, chat_template_path="donor").model, trainer)
    second = dpo("adapter", list(map(as_chat, pairs(8))))
    assert_same_logits(second.model, trainer)
    second.train()
    assert logged(second, "rewards/chosen") == [0]
    second.save_model("second")
    assert_same_logits(AutoPeftModelForCausalLM.from_pretrained("second"), second)


@pytest.mark.parametrize("new_end", [False, True])
def test_one_whose_embeddings_trl_cut_down_continues(new_end):
    base = save_tiny_model("base", chat_template=None, **PADDED)
    settings = {"chat_template_path": save_donor(new_end), "peft_config": lora()}
    trainer = sft(base, CHATS, trainer=SFTTrainer, config=SFTConfig, **settings)
    trainer.train()
    trainer.save_model("adapter")
    assert trainer.model.config.vocab_size == 64
    assert_same_logits(sft("adapter", CHATS).model, trainer)


def test_an_existing_adapter_cannot_take_new_tokens(tiny):
    with pytest.raises(SetupError, match=r"chat_template_path.*Merge"):
        sft(save_trained_adapter(tiny, "adapter"), CHATS, chat_template_path=save_donor())
