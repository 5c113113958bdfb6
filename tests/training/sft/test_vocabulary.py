"""An adapter trained under another tokenizer's chat template loads again, continues and merges."""

from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from tests.support.data import as_chat, completions, pairs, write_jsonl
from tests.support.models import CHAT_TEMPLATE, QUIET, lora, make_tokenizer, save_tiny_model, save_trained_adapter
from tests.support.training import dpo, logged, sft
from trl_coverage import SweepConfig, run_sweep
from trl_coverage.cli.main import main
from trl_coverage.errors import SetupError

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
    questions = write_jsonl("questions.jsonl", [{"prompt": f"{n}?", "answers": ["a"]} for n in range(4)])
    small = {"temperatures": [1.0], "num_samples": 2, "max_new_tokens": 2}
    assert run_sweep(SweepConfig(model_name_or_path="adapter", eval_file=questions, output_dir="swept", **small))[
        "points"
    ]
    assert_same_logits(sft("adapter", CHATS).model, trainer)


@pytest.mark.parametrize("first", [{"trainer": SFTTrainer, "config": SFTConfig}, {}], ids=["sized by TRL", "by us"])
def test_a_checkpoint_resumes_with_its_own_embeddings(first):
    base = save_tiny_model("base", chat_template=None, **PADDED)
    settings = {"chat_template_path": save_donor(), "save_strategy": "steps", "save_steps": 1, "max_steps": 2}
    whole = sft(base, CHATS, peft_config=lora(), **settings, **first)
    whole.train()
    whole.save_model("adapter")
    resumed = sft(base, CHATS, peft_config=lora(), resume_from_checkpoint="out/checkpoint-1", **settings)
    resumed.train("out/checkpoint-1")
    assert_same_logits(resumed.model, whole)


def test_an_existing_adapter_cannot_take_new_tokens(tiny):
    with pytest.raises(SetupError, match=r"chat_template_path.*Merge"):
        sft(save_trained_adapter(tiny, "adapter"), CHATS, chat_template_path=save_donor())


@pytest.mark.parametrize("name", ["plain", "padded and tied"])
def test_an_exported_model_stops_at_its_end_of_turn(name):
    base = save_tiny_model("base", chat_template=None, **MODELS[name])
    rows = [as_chat({"prompt": "a?", "completion": "bc"})]
    fast = {"optim": "adamw_torch", "learning_rate": 0.03, "max_steps": 20}
    trainer = sft(base, rows, chat_template_path=save_donor(), peft_config=lora(), **fast)
    trainer.train()
    trainer.save_model("runs/cal_dpo")
    assert main(["export", "runs/cal_dpo", "--output_dir", "runs/merged"]) == 0

    model, tokenizer = (kind.from_pretrained("runs/merged") for kind in (AutoModelForCausalLM, AutoTokenizer))
    prompt = tokenizer.apply_chat_template(rows[0]["prompt"], add_generation_prompt=True, return_tensors="pt")
    assert tokenizer.decode(model.generate(**prompt, max_new_tokens=9)[0]) == "<user>a?<assistant>bc<end>"
    assert Path("runs/merged/prompt_format.json").is_file()
