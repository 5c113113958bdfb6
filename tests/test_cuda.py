"""The same numbers on a GPU, where TRL's head runs Triton kernels. Run this file alone: the device is set once."""

import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from trl_coverage import sample
from trl_coverage.prefixes.support import ARCHITECTURES
from trl_coverage.studies.calibration.temperature import token_slopes

from .support import preferences, supervised
from .support.commands import history, run
from .support.data import completions, pairs
from .support.models import make_architecture, make_model
from .support.sampling import PROMPTS, TOKENIZER, assert_fits, drawn, next_logits
from .support.sharing import assert_sharing_changes_nothing, sft_on
from .support.training import assert_same_steps, dpo, gradients_of, logged, sft

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("share_prefixes", [False, True])
@pytest.mark.parametrize("loss_type", supervised.SETTINGS)
def test_sft_gradients_equal_float64(tiny, loss_type, share_prefixes):
    settings = supervised.SETTINGS[loss_type]
    trainer = sft(tiny, supervised.ROWS, loss_type=loss_type, use_cpu=False, share_prefixes=share_prefixes, **settings)
    assert trainer.model.device.type == "cuda"
    assert_same_steps(gradients_of(trainer), supervised.float64_run(tiny, loss_type, **settings))


@pytest.mark.parametrize("share_prefixes", [False, True])
@pytest.mark.parametrize("rewards", [{}, preferences.REWARDS], ids=["fixed", "known"])
def test_cal_dpo_gradients_equal_float64(tiny, rewards, share_prefixes):
    settings = {"loss_type": ["cal_dpo"], "beta": 0.3, **rewards}
    trainer = dpo(tiny, preferences.ROWS, use_cpu=False, share_prefixes=share_prefixes, **settings)
    assert_same_steps(gradients_of(trainer), preferences.float64_run(tiny, **settings))


@pytest.mark.parametrize("model_type", sorted(ARCHITECTURES))
def test_sharing_is_exact_for_every_listed_architecture(model_type):
    build = sft_on(make_architecture(model_type), use_cpu=False, activation_checkpointing=True)
    assert assert_sharing_changes_nothing(build) < 0.7


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.03)])
def test_sharing_is_exact_on_a_tree_of_many_tiles(bf16, tolerance):
    rows = [{"prompt": "ab" * 301 * (at % 2) + "?", "completion": "cdefg"[at] * 251 * (1 + at)} for at in range(5)]
    build = sft_on(make_architecture("llama"), rows, use_cpu=False, bf16=bf16, max_length=None)
    assert assert_sharing_changes_nothing(build, tolerance) < 0.6


@pytest.mark.parametrize("share_prefixes", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rewards_start_at_zero_in_bf16(tiny, dtype, share_prefixes):
    settings = {"model_init_kwargs": {"dtype": dtype}, "share_prefixes": share_prefixes}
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
    run(
        "sweep", model_name_or_path="out", eval_file="rows.jsonl", scoring="answers", max_new_tokens=4, temperatures=[1]
    )
    assert json.loads(Path("runs/sweep/sweep.json").read_text())["recommended_temperature"] == 1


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
