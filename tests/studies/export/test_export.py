"""An export loads in plain transformers, and gives the samples that were measured."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from tests.support.collapsed import cure_keys, save_constant_model, save_run
from tests.support.data import ROOT, as_chat, completions
from tests.support.models import CHAT_TEMPLATE, logits, lora, make_model, save_tiny_model, save_trained_adapter
from tests.support.sweeps import lines, result, sweep
from tests.support.training import sft
from trl_coverage.cli.main import main


def export(source, *flags, to="exported"):
    return main(["export", source, "--output_dir", to, *flags])


def files(*folders):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for each in folders
        for path in Path(each).rglob("*")
        if path.is_file()
    }


def test_generate_on_the_export_draws_from_what_the_sweep_measured(monkeypatch):
    save_run()
    found = sweep(**cure_keys(checkpoints="all", blends=[0.25], min_p=[0.01, 0.3], temperatures=[1.4]))
    settings, before = found["recommended_settings"], files("run", "start", "out")
    assert settings["checkpoint"] and (settings["blend"], settings["min_p"]) == (0.25, 0.3)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert export("../out") == 0
    monkeypatch.chdir("..")
    assert files("run", "start", "out") == before

    model, tokenizer = (kind.from_pretrained("elsewhere/exported") for kind in (AutoModelForCausalLM, AutoTokenizer))
    inputs = {"input_ids": torch.tensor([tokenizer("0? ")["input_ids"]]), "max_new_tokens": 1}
    chances = model.generate(**inputs, output_scores=True, return_dict_in_generate=True).scores[0][0].log_softmax(0)
    stores = [lines(path) for path in Path("out/settings").glob("*/samples.jsonl")]
    header = json.loads(Path("out/recommended_model.json").read_text())["drawn"]
    (measured,) = [each[1:] for each in stores if each[0]["settings"] == header]
    assert [each["logprob"] for each in measured] == pytest.approx(
        [chances[each["token_ids"][0]].item() for each in measured], abs=1e-5
    )
    assert chances.isfinite().sum() == 8 and chances.max() - chances[chances.isfinite()].min() == pytest.approx(
        1 / 1.4, abs=1e-4
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_training_run_is_merged_without_rounding(dtype):
    make_model(tie_word_embeddings=True).to(getattr(torch, dtype)).save_pretrained(base := save_tiny_model("base"))
    trainer = sft(base, [*map(as_chat, completions(8))], peft_config=lora(), output_dir="run", learning_rate=1e-3)
    trainer.train()
    trainer.save_model()
    assert export("run") == 0
    model = AutoModelForCausalLM.from_pretrained("exported")
    expected = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, dtype="float32"), "run")
    torch.testing.assert_close(logits(model), logits(expected), atol=1e-4, rtol=0)
    assert not Path("exported/adapter_config.json").exists() and model.generation_config.eos_token_id == [0]
    assert AutoTokenizer.from_pretrained("exported").chat_template == CHAT_TEMPLATE and model.config.use_cache
    assert json.loads(Path("exported/prompt_format.json").read_text())["prompt_format"] == "chat"


def test_a_blend_in_bfloat16_is_exported_as_it_was_measured(keys, capsys):
    save_run()
    found = sweep(**cure_keys(blends=[0.3], temperatures=[1], dtype="bfloat16"))
    assert export("out") == 0 and "in bfloat16" in capsys.readouterr().out and not Path("exported/measured").exists()
    again = sweep(**cure_keys(temperatures=[1], dtype="bfloat16", model_name_or_path="exported", output_dir="again"))
    assert again["points"][0]["figures"]["recall"] == found["search"]["winner"]["figures"]["recall"]


@pytest.mark.parametrize(("loading", "flags"), [({"load_in_4bit": True}, []), ({}, ["--dtype", "bfloat16"])], ids=str)
def test_an_inexact_merge_is_measured_again(keys, capsys, loading, flags):
    base = save_tiny_model("base", hidden_size=64)
    swept = sweep(
        **keys | {"model_name_or_path": save_trained_adapter(base, "run"), "num_samples": 16},
        **loading,
        min_precision=0.01,
    )
    assert export("out", *flags) == 0
    again = result("exported/measured")
    assert again["comparison_key"] == swept["comparison_key"] and "in the sweep" in capsys.readouterr().out
    assert [each["temperature"] for each in again["points"]] == [swept["recommended_temperature"]]
    exported = logits(AutoModelForCausalLM.from_pretrained("exported"))
    assert export(base, "--overwrite_output_dir") == 0 and not Path("exported/measured/sweep.json").exists()
    if loading:  # the adapter was measured on the rounded weights, so those are the ones to merge into
        four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        measured, unrounded = (
            logits(
                PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, quantization_config=each), "run")
            )
            for each in (four_bits, None)
        )
        assert (exported - measured).norm() < (unrounded - measured).norm() / 5


def test_a_sweep_of_the_first_release_exports():
    shutil.copytree(ROOT / "tests/formats/v1", ".", dirs_exist_ok=True)
    assert export("sweep") == 0
    model = AutoModelForCausalLM.from_pretrained("exported")
    assert model.generation_config.temperature == result("sweep")["recommended_temperature"]
    assert torch.equal(logits(model), logits(AutoModelForCausalLM.from_pretrained("model")))


def test_an_export_is_replaced_only_on_request_and_other_files_stay(tiny, capsys):
    assert export(tiny) == 0
    Path("exported/notes.txt").write_text("mine")
    assert export(save_run()) == 2 and "--overwrite_output_dir" in capsys.readouterr().err
    assert export("run", "--overwrite_output_dir") == 0 and Path("exported/notes.txt").exists()
    assert torch.equal(*(logits(AutoModelForCausalLM.from_pretrained(each)) for each in ("run", "exported")))


@pytest.mark.parametrize("target", ["out", "run", "run/merged", "start", "other"])
def test_it_writes_into_nothing_that_it_reads_or_that_holds_another_model(capsys, target):
    save_run()
    save_constant_model("other", 1.0)
    sweep(**cure_keys(blends=[0.3], temperatures=[1]))
    before = files(".")
    assert export("out", "--overwrite_output_dir", to=target) == 2 and files(".") == before
    assert "Choose another" in capsys.readouterr().err.replace("choose", "Choose")


def test_what_cannot_be_exported_says_why(tiny, capsys):
    def refusal(source):
        assert export(source) == 2 and not Path("exported").exists()
        return capsys.readouterr().err

    save_run()
    sweep(**cure_keys(checkpoints="all", temperatures=[1]))
    sweep(**cure_keys(temperatures=[3], min_precision=1, output_dir="unmet"))
    sweep(samples_file="out", eval_file="held_out.jsonl", output_dir="filed")
    assert "recommends nothing" in refusal("unmet") and "none to export" in refusal("filed")
    save_constant_model("run/checkpoint-1", 3.0)
    assert "not those that out measured" in refusal("out")
    shutil.rmtree("run/checkpoint-1")
    assert "which is gone" in refusal("out")
    Path("out/sweep.json").unlink()
    assert "not finished" in refusal("out") and "cannot be loaded" in refusal("./nowhere")
    prompted = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny), prompted).save_pretrained("prompted")
    assert "no merged weights" in refusal("prompted")
