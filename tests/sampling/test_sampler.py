"""`sample` draws from softmax(z / T), whatever the model's config and however the work is batched."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel, PromptTuningConfig, get_peft_model
from tokenizers.processors import TemplateProcessing
from transformers import (
    AutoModelForCausalLM,
    BitsAndBytesConfig,
    GenerationConfig,
    MinPLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from tests.support.data import as_chat
from tests.support.models import (
    ARCHITECTURES,
    make_architecture,
    make_model,
    make_tokenizer,
    save_tiny_model,
    save_trained_adapter,
)
from tests.support.sampling import PROMPTS, TOKENIZER, assert_fits, compared, drawn, next_logits
from tests.support.training import sft
from trl_coverage import sample
from trl_coverage.errors import SetupError
from trl_coverage.sampling.local import sampler
from trl_coverage.sampling.local.draw import draw_tokens
from trl_coverage.sampling.local.pool_reader import has_plain_cache
from trl_coverage.sampling.params import SamplingParams


@pytest.mark.parametrize("temperature", [0.6, 1.7])
def test_first_tokens_follow_the_softmax_despite_the_models_generation_config(each_path, temperature):
    model = make_model()
    distorting = {"top_k": 3, "top_p": 0.5, "repetition_penalty": 5.0, "suppress_tokens": [7], "min_new_tokens": 3}
    model.generation_config = GenerationConfig(do_sample=True, temperature=0.1, eos_token_id=0, **distorting)
    model.save_pretrained("saved")
    model = AutoModelForCausalLM.from_pretrained("saved")
    saved = model.generation_config
    assert saved.top_k == 3
    options = {"temperatures": [temperature], "num_samples": 6000, "max_new_tokens": 1, "batch_size": 3000}
    tokens = [each.token_ids[0] for each in sample(model, TOKENIZER, ["abcdefgh"], **options)]
    assert_fits(tokens, (next_logits(model, TOKENIZER("abcdefgh")["input_ids"]) / temperature).softmax(0))
    assert model.generation_config is saved


def test_the_far_tail_of_a_large_vocabulary_is_drawn_from():
    chances = torch.zeros(50_003, dtype=torch.float64)
    chances[:50_000], chances[-1] = 0.6 / 50_000, 0.4
    streams = [np.random.default_rng(seed) for seed in range(1000)]
    tokens = draw_tokens(chances.log().float()[None], torch.tensor([False]), torch.zeros(1000, dtype=int), streams)
    assert_fits((tokens // 10_000).tolist(), torch.tensor([0.12] * 5 + [0.4], dtype=torch.float64))
    assert set(tokens[tokens >= 50_000].tolist()) == {50_002}


@pytest.mark.parametrize("limit", [{"top_k": 4}, {"top_p": 0.5}], ids=str)
def test_top_k_and_top_p_apply_when_asked_for(limit):
    model = make_model()
    chances, order = next_logits(model, TOKENIZER("ab")["input_ids"]).softmax(0).sort(descending=True)
    size = limit.get("top_k") or int((chances.cumsum(0) < 0.5).sum()) + 1
    kept = torch.zeros_like(chances).scatter(0, order[:size], chances[:size] / chances[:size].sum())
    samples = sample(model, TOKENIZER, ["ab"], num_samples=2000, max_new_tokens=1, batch_size=2000, **limit)
    assert_fits([each.token_ids[0] for each in samples], kept)
    assert samples[0].logprob == pytest.approx(kept[samples[0].token_ids[0]].log().item(), abs=1e-5)


@given(st.lists(st.integers(-6, 3), min_size=1, max_size=40), st.floats(0.01, 0.999), st.integers(1, 45))
def test_top_p_and_top_k_keep_the_logits_that_transformers_keeps_even_among_ties(levels, top_p, top_k):
    scaled = torch.tensor([levels, levels[::-1]], dtype=torch.float64) * 0.73
    ours = SamplingParams(1, top_k=top_k, top_p=top_p).truncate(scaled)
    theirs = TopPLogitsWarper(top_p + 1e-9)(None, TopKLogitsWarper(top_k)(None, scaled))
    lenient = TopPLogitsWarper(top_p - 1e-9)(None, TopKLogitsWarper(top_k)(None, scaled))
    assert any(torch.equal(ours.sort().values, each.sort().values) for each in (theirs, lenient))


@pytest.mark.parametrize("cuts", [{}, {"top_p": 0.6}], ids=str)
def test_min_p_keeps_the_tokens_that_transformers_keeps(cuts):
    model = make_model()
    scaled = next_logits(model, TOKENIZER("ab")["input_ids"])[None] / 0.7
    nucleus = TopPLogitsWarper(cuts["top_p"])(None, scaled) if cuts else scaled
    kept = MinPLogitsWarper(0.5)(None, nucleus)[0].softmax(0)
    assert 1 < kept.count_nonzero() < nucleus.isfinite().sum()
    options = {"temperatures": [0.7], "num_samples": 2000, "max_new_tokens": 1, "batch_size": 2000}
    samples = sample(model, TOKENIZER, ["ab"], min_p=0.5, **options, **cuts)
    assert_fits([each.token_ids[0] for each in samples], kept)
    assert samples[0].logprob == pytest.approx(kept[samples[0].token_ids[0]].log().item(), abs=1e-5)


def assert_true_to(model, temperatures=(0, 0.8), tolerance=1e-3):
    """Each sample's log-probability, and each greedy token, against plain forward passes with no cache or padding."""
    samples = sample(
        model, TOKENIZER, PROMPTS, temperatures=temperatures, num_samples=2, max_new_tokens=7, batch_size=6
    )
    assert len(samples) == len(PROMPTS) * len(temperatures) * 2
    for each in samples:
        ids, logprob = TOKENIZER(PROMPTS[each.prompt_index])["input_ids"], 0
        for token in each.token_ids:
            table = (next_logits(model, ids) / (each.temperature or 1)).log_softmax(0)
            assert each.temperature > 0 or table.max() - table[token] < tolerance
            ids, logprob = [*ids, token], logprob + table[token].item()
        assert each.logprob == pytest.approx(logprob, abs=tolerance)


@pytest.mark.parametrize(
    ("model_type", "options", "plain_cache"),
    [
        ("llama", {"num_key_value_heads": 2}, True),
        ("gpt2", {}, True),
        ("mistral", {"sliding_window": 4}, True),
        (
            "gemma3_text",
            {"sliding_window": 4, "head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]},
            True,
        ),
        ("mixtral", {"num_local_experts": 4}, True),
        ("opt", {"ffn_dim": 64, "word_embed_proj_dim": 32}, True),
        ("gemma4_text", {"head_dim": 8, "vocab_size_per_layer_input": 46, "pad_token_id": 0}, True),
        ("minicpm3", {"kv_lora_rank": 8, "q_lora_rank": 8}, True),
        ("diffllama", {}, True),
        ("bloom", {}, False),
        ("mamba", {}, False),
        ("recurrent_gemma", {"num_hidden_layers": 3, "lru_width": 32, "head_dim": 8, "pad_token_id": 0}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_architectures(model_type, options, plain_cache):
    model = make_model(model_type, **options)
    assert has_plain_cache(model) == plain_cache
    assert_true_to(model)


@pytest.mark.parametrize("model_type", sorted(set(ARCHITECTURES) - {"gemma2"}))  # it has only eager attention
def test_steps_in_place_draw_what_generate_draws(monkeypatch, model_type):
    model, shapes = compared(make_architecture(model_type)), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape)))
    prompts = ["a start that all share, " + end for end in ("one", "another", "and a third one")]
    options = {"num_samples": 9, "max_new_tokens": 5, "batch_size": 16}
    tiled = sample(model, TOKENIZER, prompts, **options)
    # The first two in sorted order share "an" too, and the third reuses the start that is in the cache.
    assert shapes[0] == (1, 24 + 15 + 5) and max(width for _, width in shapes[1:]) <= 16
    assert sum(rows == 1 for rows, _ in shapes) > 6
    monkeypatch.setattr(sampler, "has_plain_cache", lambda _: False)
    plain = sample(model, TOKENIZER, prompts, **options)
    assert drawn(tiled) == drawn(plain)
    assert [each.logprob for each in tiled] == pytest.approx([each.logprob for each in plain], abs=1e-3)


@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_a_shared_beginning_runs_once_across_batches(batch_size):
    model, tokens = compared(make_model()), []
    shots = "some examples, which are long. " * 8
    prompts = [shots + end for end in ("", "a", "ab", "b" * 200, "c" * 200 + "d", "c" * 200 + "e")] + ["no examples"]
    hook = model.get_input_embeddings().register_forward_pre_hook(lambda _, args: tokens.append(args[0].numel()))
    samples = sample(model, TOKENIZER, prompts, num_samples=2, max_new_tokens=1, batch_size=batch_size)
    hook.remove()
    assert sum(tokens) < sum(map(len, prompts)) - 3 * len(shots)
    for each in samples:
        table = next_logits(model, TOKENIZER(prompts[each.prompt_index])["input_ids"]).log_softmax(0)
        assert each.logprob == pytest.approx(table[each.token_ids[0]].item(), abs=1e-4)


def test_adapters_and_four_bits():
    base = save_tiny_model("base", hidden_size=64)
    adapter = save_trained_adapter(base, "adapter")
    assert_true_to(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter))
    quantized = AutoModelForCausalLM.from_pretrained(base, quantization_config=BitsAndBytesConfig(load_in_4bit=True))
    assert_true_to(PeftModel.from_pretrained(quantized, adapter), tolerance=0.02)
    assert_true_to(get_peft_model(make_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)))


def test_each_sample_has_its_own_stream(each_path):
    model, options = make_model(), {"max_new_tokens": 12, "seed": 3}
    whole = sample(model, TOKENIZER, PROMPTS, temperatures=[0.7, 1.0], num_samples=5, **options)
    for batch_size in (1, 7):
        batched = sample(
            model, TOKENIZER, PROMPTS, temperatures=[0.7, 1], num_samples=5, batch_size=batch_size, **options
        )
        assert drawn(batched) == drawn(whole)
    part = sample(model, TOKENIZER, PROMPTS[2:3], temperatures=[1.0], num_samples=2, **options)
    assert [each.token_ids for each in part] == [each.token_ids for each in whole[25:27]]
    assert len({tuple(each.token_ids) for each in whole}) > 35
    other_seed = sample(model, TOKENIZER, PROMPTS[2:3], num_samples=2, max_new_tokens=12, seed=4)
    assert drawn(other_seed) != drawn(part)


def test_each_prompt_runs_once_and_ended_rows_make_room(monkeypatch):
    monkeypatch.setattr(sampler, "takes_tree_masks", lambda *_: False)  # so that shapes tell prompts from steps
    model, shapes = make_model(), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape)))
    prompts, options = (
        [f"prompt {n}" for n in range(6)],
        {"temperatures": [2, 3], "max_new_tokens": 30, "batch_size": 16},
    )
    samples = sample(model, TOKENIZER, prompts, num_samples=20, stop=list("abc"), **options)
    steps = [rows for rows, width in shapes if width == 1]
    assert sum(rows for rows, width in shapes if width > 1) == len(prompts)
    histories = {(s.prompt_index, *s.token_ids[:end]) for s in samples for end in range(1, len(s.token_ids))}
    assert len(histories) <= sum(steps) < sum(len(each.token_ids) - 1 for each in samples)
    assert max(steps) <= 16 and np.mean(steps) > 11


def test_a_repeated_prompt_gets_new_samples():
    first, second = sample(make_model(), TOKENIZER, ["ab", "ab"], max_new_tokens=12)
    assert first.token_ids != second.token_ids


def test_how_samples_end(each_path):
    model, stop = make_model(), ["e", "a1", "zz"]
    model.generation_config.eos_token_id = [TOKENIZER.convert_tokens_to_ids("7")]
    options = {"num_samples": 150, "max_new_tokens": 10, "temperatures": [3.0]}
    free, stopped = (sample(model, TOKENIZER, ["ab"], stop=each, **options) for each in (None, stop))
    for whole, cut in zip(free, stopped, strict=True):
        ended = TOKENIZER.decode(whole.token_ids[-1]) in ("7", "<eos>")
        assert whole.finish_reason == ("eos" if ended else "length") and (ended or len(whole.token_ids) == 10)
        assert "7" not in whole.text and whole.token_ids[: len(cut.token_ids)] == cut.token_ids
        at = min((whole.text.index(text) for text in stop if text in whole.text), default=None)
        assert cut.text == whole.text[:at] and (cut.finish_reason == "stop") == (at is not None)
    assert {each.finish_reason for each in stopped} == {"eos", "stop", "length"}


def test_a_special_token_can_be_a_stop_string():
    samples = sample(
        make_model(), TOKENIZER, ["ab"], stop=["<user>"], num_samples=50, temperatures=[5], max_new_tokens=9
    )
    user = TOKENIZER.convert_tokens_to_ids("<user>")
    assert {each.token_ids[-1] for each in samples if each.finish_reason == "stop"} == {user}
    assert not any(user in each.token_ids[:-1] for each in samples)


def test_a_stop_string_that_spans_tokens_is_cut_off_whole():
    model = make_model()
    (free,) = sample(model, TOKENIZER, ["ab"], temperatures=[0], max_new_tokens=8)
    stop = free.text[2:5]
    (cut,) = sample(model, TOKENIZER, ["ab"], temperatures=[0], max_new_tokens=8, stop=stop)
    assert len(stop) == 3 and cut.text == free.text[: free.text.index(stop)]


@pytest.mark.parametrize("chat", [False, True])
def test_prompts_are_tokenized_as_in_training(tiny, chat):
    tokenizer, row = make_tokenizer(), {"prompt": "ab?", "completion": "c"}
    tokenizer.bos_token = "<unk>"
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<unk> $A", special_tokens=[("<unk>", 1)])
    row = as_chat(row) if chat else row
    trainer, seen = sft(tiny, [row], processing_class=tokenizer), []
    compared(trainer.model).get_input_embeddings().register_forward_pre_hook(
        lambda _, args: seen.append(args[0].tolist())
    )
    sample(trainer.model, tokenizer, [row["prompt"]], max_new_tokens=1, num_samples=3)
    trained = trainer.train_dataset[0]
    assert seen == [[trained["input_ids"][: trained["labels"].count(-100)]]], "and the prompt runs only once"


def test_the_model_and_the_random_state_are_left_alone():
    model, before = make_model(attention_dropout=0.5).train(), torch.get_rng_state()
    assert drawn(sample(model, TOKENIZER, PROMPTS)) == drawn(sample(model, TOKENIZER, PROMPTS))
    assert model.training and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ("ab", {}, "must be a list"),
        ([""], {}, "no tokens"),
        (["ab"], {"temperatures": [-1]}, "at least 0"),
        (["ab"], {"temperatures": [1, 1.0]}, "twice"),
        (["ab"], {"stop": [""]}, "empty string"),
        (["ab"], {"top_p": 0}, "top_p"),
        (["ab"], {"min_p": 1.5}, "min_p"),
        (["ab"], {"max_new_tokens": 5000}, "positions"),
    ],
)
def test_bad_requests_are_refused(prompts, options, message):
    with pytest.raises(SetupError, match=message):
        sample(make_model(), TOKENIZER, prompts, **options)
