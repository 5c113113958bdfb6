"""The same numbers on a GPU, where TRL's head runs Triton kernels. Run this file alone: the device is set once."""

import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from trl_coverage import sample, share_prefixes
from trl_coverage.cli.main import main
from trl_coverage.core.start_model import START_RECORD, StartModel
from trl_coverage.sampling.saved_model import LoadingKeys, SavedModel
from trl_coverage.studies.calibration.temperature import token_slopes

from .support import preferences, supervised
from .support.collapsed import cure_keys, save_run
from .support.commands import history, run
from .support.data import completions, pairs
from .support.models import ARCHITECTURES, make_architecture, make_model, save_trained_adapter
from .support.sampling import PROMPTS, TOKENIZER, assert_fits, drawn, next_logits
from .support.sharing import assert_sharing_changes_nothing, sft_on, tokens_run
from .support.sweeps import sweep
from .support.training import assert_same_steps, dpo, gradients_of, logged, relative_error, sft

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("loss_type", supervised.SETTINGS)
def test_sft_gradients_equal_float64(tiny, loss_type, shares):
    settings = supervised.SETTINGS[loss_type]
    trainer = sft(tiny, supervised.ROWS, loss_type=loss_type, use_cpu=False, share_prefixes=shares, **settings)
    assert trainer.model.device.type == "cuda"
    assert_same_steps(gradients_of(trainer), supervised.float64_run(tiny, loss_type, **settings))


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("rewards", [{}, preferences.REWARDS], ids=["fixed", "known"])
def test_cal_dpo_gradients_equal_float64(tiny, rewards, shares):
    settings = {"loss_type": ["cal_dpo"], "beta": 0.3, **rewards}
    trainer = dpo(tiny, preferences.ROWS, use_cpu=False, share_prefixes=shares, **settings)
    assert_same_steps(gradients_of(trainer), preferences.float64_run(tiny, **settings))


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_sharing_is_exact_for_common_architectures(model_type):
    build = sft_on(make_architecture(model_type), use_cpu=False, activation_checkpointing=True)
    assert assert_sharing_changes_nothing(build) < 0.7


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.03)])
def test_sharing_is_exact_on_a_tree_of_many_tiles(bf16, tolerance):
    rows = [{"prompt": "ab" * 301 * (at % 2) + "?", "completion": "cdefg"[at] * 251 * (1 + at)} for at in range(5)]
    build = sft_on(make_architecture("llama"), rows, use_cpu=False, bf16=bf16, max_length=None)
    assert assert_sharing_changes_nothing(build, tolerance) < 0.6


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rewards_start_at_zero_in_bf16(tiny, dtype, shares):
    settings = {"model_init_kwargs": {"dtype": dtype}, "share_prefixes": shares}
    trainer = dpo(tiny, pairs(16), use_cpu=False, bf16=True, **settings)
    trainer.train()
    assert logged(trainer, "drift/chosen")[0] == pytest.approx(0, abs=1e-5)
    assert logged(trainer, "loss")[0] == pytest.approx(50.6931, abs=1e-3)


@pytest.mark.parametrize("loss_type", ["truncr", "c_div", "gem"])
def test_a_bf16_recipe_learns_and_is_swept(tiny, loss_type):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in completions(24)))
    training = {"max_steps": 40, "learning_rate": 5e-3, "logging_steps": 10, "use_peft": True, "dtype": "bfloat16"}
    run("sft", model_name_or_path=tiny, train_file="rows.jsonl", output_dir="out", loss_type=loss_type, **training)
    nll = history("out", "nll")
    assert nll[40] < nll[10] - 0.1
    keys = {"scoring": "answers", "max_new_tokens": 4, "temperatures": [1], "variety": False}
    run("sweep", model_name_or_path="out", eval_file="rows.jsonl", **keys)
    assert json.loads(Path("runs/sweep/sweep.json").read_text())["points"][0]["figures"]["cut_off"]["value"] < 1


def test_first_tokens_follow_the_softmax():
    model, options = make_model(), {"temperatures": [1.7], "num_samples": 6000, "max_new_tokens": 1}
    chances = (next_logits(model, TOKENIZER("abc")["input_ids"]) / 1.7).softmax(0)
    assert_fits([each.token_ids[0] for each in sample(model.cuda(), TOKENIZER, ["abc"], **options)], chances)


def test_samples_are_those_of_the_cpu(tiny):
    model, options = AutoModelForCausalLM.from_pretrained(tiny), {"temperatures": [0, 1], "num_samples": 6}
    expected = drawn(sample(model, TOKENIZER, PROMPTS, max_new_tokens=12, **options))
    assert drawn(sample(model.cuda(), TOKENIZER, PROMPTS, max_new_tokens=12, batch_size=7, **options)) == expected


def test_the_temperature_fit_equals_the_cpus():
    logits = 3 * torch.randn(150_000, generator=torch.Generator().manual_seed(0))
    assert token_slopes(logits.cuda(), 7) == pytest.approx(token_slopes(logits, 7), abs=1e-3)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_sharing_in_bf16_is_as_near_to_float32_as_the_padded_path(monkeypatch, model_type):
    monkeypatch.setattr("trl_coverage.prefixes.attention.MOST_MERGED_ON_GPU", 1)  # as a large tree would be
    model = make_architecture(model_type)
    exact = gradients_of(sft_on(model, use_cpu=False)())
    padded, shared = (sft_on(model, use_cpu=False, bf16=True, activation_checkpointing=True)() for _ in range(2))
    share_prefixes(shared)
    counts = [tokens_run(trainer.model) for trainer in (padded, shared)]
    errors = [relative_error(gradients_of(trainer)[0], exact[0]) for trainer in (padded, shared)]
    assert errors[1] < 2 * errors[0] + 0.01 and counts[1].total() < 0.7 * counts[0].total()


def test_a_batch_with_little_to_save_keeps_the_stock_path(capsys):
    rows = [{"prompt": letter * 20, "completion": "abc"} for letter in "abcdefgh"]
    assert assert_sharing_changes_nothing(sft_on(make_model(), rows, use_cpu=False, pad_to_multiple_of=None)) == 1
    assert "would save under 10%" in capsys.readouterr().out


def test_the_sampler_outlives_a_real_lack_of_memory(caplog):
    model, options = make_model(hidden_size=1024, num_hidden_layers=4).cuda(), {"num_samples": 128, "max_new_tokens": 1}
    expected = drawn(sample(model, TOKENIZER, ["ab"], **options))
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 1e9  # the cache of 128 answers of 1,000 tokens would take 4 GB
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties().total_memory)
    try:
        samples = sample(model, TOKENIZER, ["ab"], num_samples=128, max_new_tokens=1000, stop=list("abcdefghij"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in caplog.text
    assert [tokens[:1] for *_, tokens in drawn(samples)] == [tokens for *_, tokens in expected]


def test_a_study_takes_the_models_own_dtype():
    make_model().bfloat16().save_pretrained("half")
    TOKENIZER.save_pretrained("half")
    loaded = SavedModel("half", LoadingKeys()).loaded
    assert (loaded.dtype, loaded.device.type) == (torch.bfloat16, "cuda")


@pytest.mark.parametrize("adapted", [False, True])
def test_a_blend_is_searched_on_the_gpu_and_exported_as_it_was_measured(adapted):
    save_run()
    if adapted:  # so that two models are merged
        run_folder = save_trained_adapter("run", "adapter", r=1, lora_alpha=1e-6)
        START_RECORD.write(Path(run_folder), StartModel.named("start", None))
    keys = cure_keys(dtype="bfloat16", model_name_or_path="adapter" if adapted else "run")
    found = sweep(**keys, search=True)
    assert found["recommended_settings"]["blend"] == 0.5 and main(["export", "out", "--output_dir", "exported"]) == 0
    cuts = {name: found["recommended_settings"][name] for name in ("top_p", "min_p")}
    keys |= {"model_name_or_path": "exported", "output_dir": "again", **cuts}
    again = sweep(**keys, temperatures=[found["recommended_settings"]["temperature"]])
    assert again["points"][0]["figures"]["recall"] == found["search"]["winner"]["figures"]["recall"]


def test_stratified_samples_and_top_p_are_those_of_the_cpu():
    model, options = make_model(), {"num_samples": 12, "max_new_tokens": 4, "stratified": True, "top_p": 0.8}
    expected = drawn(sample(model, TOKENIZER, PROMPTS, **options))
    assert drawn(sample(model.cuda(), TOKENIZER, PROMPTS, **options)) == expected
