"""What a conversation says reaches the tokens, with real chat templates, or its row is named."""

import json
from importlib.resources import files

import pytest
from datasets import Dataset
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.support.data import write_jsonl
from tests.support.models import make_model, save_tiny_model
from tests.support.training import dpo, sft
from trl_coverage.data.columns import preference_columns, sft_columns
from trl_coverage.data.loading import load_file
from trl_coverage.errors import SetupError

CHAT = [{"role": "user", "content": " why <&> "}, {"role": "assistant", "content": "so"}]


def template(name):
    return (files("trl") / f"chat_templates/{name}.jinja").read_text()


def byte_tokenizer(chat_template):
    core = Tokenizer(models.BPE({char: at for at, char in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>", chat_template=chat_template)


def prepared(rows, chat_template, **settings):
    return sft(make_model(vocab_size=258), rows, processing_class=byte_tokenizer(chat_template), **settings)


def trained_text(trainer):
    labels = (row["labels"] for row in trainer.train_dataset)
    return [trainer.processing_class.decode([token for token in each if token != -100]) for each in labels]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("assistant_only_loss", [False, True])
@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_a_turn_of_weight_zero_is_left_out_exactly(name, assistant_only_loss, stream):
    def text(weight):
        turns = [CHAT[0], {"role": "assistant", "content": "milk", "weight": weight}, *CHAT]
        data = Dataset.from_list([{"messages": turns}])
        data = data.to_iterable_dataset() if stream else data
        return trained_text(prepared(data, template(name), assistant_only_loss=assistant_only_loss, max_steps=1))[0]

    every = text(1)
    end = every.index("milk<|im_end|>\n") + len("milk<|im_end|>\n")
    start = 0 if assistant_only_loss else every.index("<|im_start|>assistant")
    assert text(0) == every[:start] + every[end:]


def test_sharegpt_given_in_python_trains_its_answers():
    rows = [{"conversations": [{"from": "human", "value": "why"}, {"from": "gpt", "value": "so"}]}]
    (trained,) = trained_text(prepared(rows, template("qwen2_5"), assistant_only_loss=True))
    assert trained.lstrip("\n") == "so<|im_end|>\n"


def test_numbers_in_tool_calls_reach_the_tokens_as_typed():
    amounts = [{"a": 1}, {"a": 0.3}, {"a": 1e-12, "b": None}, {"b": 2.123456789012}, {"a": 10**30}]
    calls = [[CHAT[0], CHAT[1] | {"tool_calls": [{"name": "f", "arguments": amount}]}] for amount in amounts]
    rows = load_file(write_jsonl("a.jsonl", [{"messages": turns} for turns in calls]), sft_columns({}, "text"))
    pairs = [{"chosen": turns, "rejected": CHAT} for turns in calls]
    pairs = load_file(write_jsonl("b.jsonl", pairs), preference_columns({}, ()))
    tokenizer = byte_tokenizer(template("qwen3"))
    chosen = dpo(save_tiny_model("model", vocab_size=258), pairs, processing_class=tokenizer).train_dataset[
        "chosen_ids"
    ]
    for texts in (trained_text(prepared(rows, template("qwen3"))), tokenizer.decode(list(chosen))):
        assert all(json.dumps(amount) in text for amount, text in zip(amounts, texts, strict=True))


@pytest.mark.parametrize("name", ["deepseekv3", "glm4moe"])
def test_arguments_come_as_the_template_needs_them(name):
    def text(arguments):
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        tokenizer = byte_tokenizer(template(name))
        tokenizer.bos_token = "<|im_start|>"
        rows = [{"messages": [CHAT[0], CHAT[1] | {"tool_calls": [call]}]}]
        return trained_text(sft(make_model(vocab_size=258), rows, processing_class=tokenizer))[0]

    assert "0.3" in text({"a": 0.3}) == text('{"a": 0.3}')


def test_the_fields_that_arrow_fills_in_do_not_reach_the_tokens():
    rows = [{"messages": [CHAT[0], CHAT[1] | {"tool_calls": [{"name": "f", "arguments": {key: 1}}]}]} for key in "ab"]
    first, second = trained_text(prepared(rows, template("qwen3")))
    assert '{"a": 1}' in first and '{"b": 1}' in second


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("chat_template", "turn", "message"),
    [
        (template("qwen3"), {"role": "narrator", "content": "once"}, r"drops turn 1 \(`narrator`\)"),
        (template("gemma"), {"role": "system", "content": "be kind"}, "rejects this row: System role"),
        ("{{ raise_exception('x!') if messages[0].content == 'x' else messages }}", CHAT[0] | {"content": "x"}, "x!"),
    ],
    ids=["dropped", "rejected", "rejected for its text"],
)
def test_a_row_that_the_template_cannot_render_is_named(chat_template, turn, message, stream):
    data = Dataset.from_list([{"messages": [CHAT[0], *CHAT] if "x!" in message else CHAT}, {"messages": [turn, *CHAT]}])
    with pytest.raises(SetupError, match=f"The train data, row 2: .*{message}"):
        list(prepared(data.to_iterable_dataset() if stream else data, chat_template, max_steps=1).train_dataset)


def test_held_out_pairs_are_checked_too(tiny):
    good = {"prompt": CHAT[:1], "chosen": CHAT[1:], "rejected": CHAT[1:]}
    bad = good | {"rejected": [{"role": "narrator", "content": "no"}]}
    with pytest.raises(SetupError, match=r"The eval data, row 2: .*drops turn 2"):
        dpo(tiny, [good], eval_dataset=[good, bad], processing_class=byte_tokenizer(template("qwen3")))


def test_trimming_escaping_and_stripping_earlier_reasoning_are_no_loss():
    rows = [{"messages": [CHAT[0], CHAT[1] | {"content": "<think>hm</think>so"}, *CHAT]}]
    assert "hm" not in trained_text(prepared(rows, template("qwen3")))[0]
    escaping = "{% for m in messages %}{{ m.content | trim | e | upper }}{% endfor %}"
    assert trained_text(prepared(rows, escaping))[0].startswith("WHY &LT;&AMP;&GT;")
