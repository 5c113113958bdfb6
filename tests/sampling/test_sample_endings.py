"""Where a sample ends, what its text holds, and what sampling leaves on the model."""

import re
from importlib.resources import files

import pytest
import torch
from peft import PromptTuningConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.support.models import lora, make_model, make_tokenizer
from tests.support.samples import request
from tests.support.sampling import compared
from trl_coverage import sample
from trl_coverage.errors import SetupError
from trl_coverage.sampling.local.rows import TokenPicker
from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.sampling.turns import turn_end

CHAT = [{"role": "user", "content": "ab"}]
TURNS = "{% for m in messages %}<user>{{ m.content }}END{% endfor %}{% if add_generation_prompt %}<user>{% endif %}"


def recited(tokenizer, script, prompts, **options):
    """Samples from a model whose logits are overwritten so that it writes `script`."""
    tokens = tokenizer(script, add_special_tokens=False)["input_ids"]

    def one(prompt):
        model, steps = compared(make_model(vocab_size=len(tokenizer))), iter(tokens)
        model.lm_head.register_forward_hook(lambda _, __, z: z.zero_().index_fill_(-1, torch.tensor(next(steps)), 99))
        return sample(model, tokenizer, [prompt], temperatures=[0], max_new_tokens=len(tokens), **options)[0]

    return [one(prompt) for prompt in prompts]


@pytest.mark.parametrize(("end", "literal"), [("<assistant>", "plummore"), ("\nend:", "plum\nend:more")])
def test_a_reply_ends_with_the_turn_and_text_does_not(end, literal):
    tokenizer = make_tokenizer(TURNS.replace("<user>", "user ").replace("END", end))
    reply, text = recited(tokenizer, f"plum{end}more", [CHAT, "ab"])
    assert (reply.text.strip(), text.text) == ("plum", literal)
    assert reply.finish_reason != "length" == text.finish_reason


def test_each_prompt_of_a_mixed_list_keeps_its_own_ending():
    tokenizer, options = make_tokenizer(TURNS.replace("END", "<assistant>")), {"num_samples": 30, "temperatures": [5]}
    goes_on = {
        each.prompt_index
        for each in sample(make_model(), tokenizer, [CHAT, "ab"], max_new_tokens=12, **options)
        if tokenizer.convert_tokens_to_ids("<assistant>") in each.token_ids[:-1]
    }
    assert goes_on == {1}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen3", ["<|im_end|>"]),
        ("phi3", ["<|end|>"]),  # followed by the end token only in the last turn
        ("glm4moe", ["<|user|>"]),  # nothing closes a turn
        ("llama3_1_v2", ["<|eot_id|>"]),  # always opens the next turn
        ("gptoss", ["<|return|>"]),  # <|end|> also closes the reasoning
        ("inkling", ["<|content_model_end_sampling|>"]),
        ("cohere2", ["<|END_OF_TURN_TOKEN|>"]),
        ("olmo3_instruct", ["<eos>", "<|im_end|>"]),
        ("idefics3", ["<end_of_utterance>"]),  # takes typed content only
    ],
)
def test_the_end_of_turn_of_real_templates(name, expected):
    template = (files("trl") / "chat_templates" / f"{name}.jinja").read_text()
    tokenizer = make_tokenizer(template, special=["<eos>", *sorted(set(re.findall(r"<\|?\w+\|?>", template)))])
    tokenizer.bos_token = "<unk>"
    assert tokenizer.convert_ids_to_tokens(list(turn_end(tokenizer).tokens)) == expected


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        ("<user>no", "a plum.yes ", "stop"),
        (".<user>", "a plum", "stop"),
        ("<user><assistant>", "a plum.yes no", "stop"),
        ("<assistant>k<eos>", "a plum.yes no", "eos"),
        ("<eos>", "a plum.yes nok", "eos"),
        ("user", "a plum.yes nok", "eos"),  # no part of a special token
    ],
)
def test_stop_strings_may_hold_special_tokens(stop, text, reason):
    (drawn,) = recited(make_tokenizer(), "a <unk>plum.<user>yes <user>no<user><assistant>k<eos>", ["ab"], stop=[stop])
    assert (drawn.text, drawn.finish_reason) == (text, reason)


def test_reasoning_tags_stay_in_the_text():
    tokenizer = make_tokenizer(special=["<eos>", "<user>", "<think>", "</think>"])
    assert recited(tokenizer, "<think>hm<user></think>7<eos>", ["ab"])[0].text == "<think>hm</think>7"


@pytest.mark.parametrize(("script", "text"), [("q b", ""), ("b a q b", "b a"), ("b a", "b a")])
def test_a_stop_string_sees_the_space_that_sentencepiece_drops(script, text):
    core = Tokenizer(models.WordLevel({"<eos>": 0, "▁a": 1, "▁b": 2, "▁q": 3}, unk_token="<eos>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>")
    assert recited(tokenizer, script, ["a"], stop=[" q"])[0].text == text


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("kind", ["lora", "prompt"])
def test_no_module_gains_or_changes_an_attribute(monkeypatch, kind, fails):
    if kind == "lora":
        model = get_peft_model(make_model("mamba"), lora(target_modules=["in_proj"])).train()
    else:
        model = get_peft_model(make_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)).train()

    def state():
        return [dict(vars(each)) | {"hooks": len(each._forward_hooks)} for each in model.modules()]

    before, config = state(), model.generation_config.to_dict()
    if fails:
        monkeypatch.setattr(TokenPicker, "advance", None)
        with pytest.raises(TypeError):
            sample(model, make_tokenizer(), ["ab"])
    else:
        sample(model, make_tokenizer(), ["ab"], max_new_tokens=2)
    assert state() == before and model.generation_config.to_dict() == config


def test_an_abandoned_run_leaves_the_model_training():
    model = make_model().train()
    batches = LocalSampler(model, make_tokenizer(), 1).draw([request("bc", 3, 1)])
    next(batches)
    assert all(each.training for each in model.modules()) and torch.is_grad_enabled()


@pytest.mark.parametrize("value", [2.5, True, "3", float("nan")])
@pytest.mark.parametrize("name", ["max_new_tokens", "num_samples", "batch_size", "top_k", "seed", "reshape_top_k"])
def test_a_count_must_be_a_whole_number(name, value):
    with pytest.raises(SetupError, match=f"`{name}` must be a whole number"):
        sample(make_model(), make_tokenizer(), ["ab"], reshape=True, **{name: value})


@pytest.mark.parametrize("options", [{"temperatures": 1}, {"temperatures": ["1"]}, {"top_p": "0.9"}, {"stop": [7]}])
def test_other_settings_of_the_wrong_type_are_named(options):
    with pytest.raises(SetupError, match=next(iter(options))):
        sample(make_model(), make_tokenizer(), ["ab"], **options)
