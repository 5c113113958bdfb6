"""`trl-coverage sft` and `dpo`, from recipe to saved model."""

import json
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
import yaml
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from tests.support.commands import history, python, refusal, run, write_recipe
from tests.support.data import ROOT, as_chat, completions, pairs, write_jsonl
from tests.support.models import CHAT_TEMPLATE, logits, save_tiny_model
from tests.support.runs import interrupt, record
from tests.support.training import IS_OLDEST_TRL
from tests.support.wandb_file import offline_runs
from trl_coverage.cli.main import main
from trl_coverage.cli.run_folder import RunRecord


@pytest.fixture
def keys(tiny):
    rows = write_jsonl("rows.jsonl", completions(32))
    return {"model_name_or_path": tiny, "train_file": rows, "output_dir": "out", "max_steps": 2, "logging_steps": 1}


def test_sft_chains_into_dpo_by_recipes_alone(wandb_folder):
    """Through the real launcher, in fresh processes. Only the first adapter's folder has the chat template."""
    base = save_tiny_model("base", chat_template=None)
    Path("chat.jinja").write_text(CHAT_TEMPLATE)
    common = {"max_steps": 3, "logging_steps": 1, "learning_rate": 0.01, "report_to": "wandb"}
    write_recipe(
        "sft.yaml",
        model_name_or_path=base,
        chat_template_path="chat.jinja",
        train_file=write_jsonl("sft.jsonl", map(as_chat, completions(24))),
        output_dir="first",
        loss_type="truncr",
        use_peft=True,
        **common,
    )
    pairs_file = write_jsonl("dpo.jsonl", map(as_chat, pairs(24)))
    write_recipe("dpo.yaml", model_name_or_path="first", train_file=pairs_file, output_dir="second", **common)
    launch = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "accelerate_configs/cpu.yaml"]
    python(*launch, "-m", "trl_coverage", "sft", "--config", "sft.yaml")
    printed = python("-m", "trl_coverage", "dpo", "--config", "dpo.yaml")

    assert "Expected first loss: 50.6931" in printed and "wandb sync" in printed
    assert "Deprecat" not in printed and ("FutureWarning" not in printed or IS_OLDEST_TRL)
    assert history("second", "rewards/chosen")[1] == 0
    first, second = (
        logits(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder))
        for folder in ("first", "second")
    )
    assert not torch.allclose(first, second)
    assert "2508.09654" in Path("first/README.md").read_text() and "2412.14516" in Path("second/README.md").read_text()
    sft_run, dpo_run = offline_runs(wandb_folder)
    assert sft_run.series("train/coverage/kept_fraction") == history("first", "coverage/kept_fraction") != {}
    assert dpo_run.series("train/drift/chosen") == history("second", "drift/chosen") != {}


def test_the_resolved_recipe_repeats_the_run_and_holds_no_secret(keys):
    secrets = {"hub_token": "s3cret", "env": {"SOME_KEY": "s3cret"}, "model_init_kwargs": {"token": "s3cret"}}
    run("sft", "--learning_rate", "1e-2", loss_type="c_div", **keys, **secrets)
    resolved = yaml.safe_load(Path("out/resolved_recipe.yaml").read_text())
    assert (resolved["learning_rate"], resolved["c_div_alpha"], resolved["bf16"]) == (0.01, 1.5, False)
    assert json.loads(Path("out/run.json").read_text())["packages"]["trl"] == version("trl")
    assert [path for path in Path("out").rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []

    assert main(["sft", "--config", "out/resolved_recipe.yaml", "--output_dir", "again"]) == 0
    torch.testing.assert_close(*(load_file(f"{name}/model.safetensors") for name in ("out", "again")), rtol=0, atol=0)


def test_an_earlier_run_is_replaced_only_on_request_and_then_wholly(keys, capsys):
    run("sft", use_peft=True, **keys)
    Path("out/notes.txt").write_text("mine")
    again = ["sft", "--config", write_recipe("full.yaml", **keys | {"max_steps": 1})]
    assert main(again) == 2 and "--overwrite_output_dir" in capsys.readouterr().err
    assert main([*again, "--overwrite_output_dir", "--model_name_or_path", "out"]) == 2
    assert main([*again, "--overwrite_output_dir"]) == 0
    names = {path.name for path in Path("out").iterdir()}
    assert {"notes.txt", "model.safetensors", "checkpoint-1"} <= names
    assert not {"adapter_config.json", "checkpoint-2"} & names


def test_resuming_skips_a_half_written_checkpoint_and_keeps_the_wandb_run(keys, wandb_folder):
    settings = keys | {"max_steps": 4, "save_steps": 2, "loss_type": "truncr", "report_to": "wandb"}
    run("sft", **settings)
    unbroken = load_file("out/model.safetensors")
    Path("out/model.safetensors").unlink()
    Path("out/checkpoint-4/trainer_state.json").write_text('{"global_st')
    run("sft", "--resume_from_checkpoint", "true", **settings)
    torch.testing.assert_close(load_file("out/model.safetensors"), unbroken, rtol=0, atol=0)
    assert {each.id for each in offline_runs(wandb_folder)} == {
        json.loads(Path("out/run.json").read_text())["wandb_id"]
    }


def test_an_eval_file_is_evaluated_without_being_told(keys):
    run("sft", eval_file=write_jsonl("eval.jsonl", completions(4, seed=1)), **keys)
    assert list(history("out", "eval_loss")) == [2]


@pytest.mark.parametrize(
    "source",
    [
        {"dataset_name": "data", "eval_strategy": "epoch"},
        {"dataset_name": "data", "dataset_streaming": True, "do_eval": True},
        {"datasets": [{"path": "data"}, {"path": "data", "split": "test"}], "test_split_size": 0.25},
    ],
    ids=["named", "streamed", "mixture"],
)
def test_data_sets_load_as_in_trl_and_split_the_same_each_time(keys, source):
    Path("data").mkdir()
    write_jsonl("data/train.jsonl", pairs(16))
    write_jsonl("data/test.jsonl", pairs(4, seed=1))
    for folder in ("a", "b"):
        run("dpo", **keys | source | {"train_file": None, "output_dir": folder, "learning_rate": 1e-3})
    assert history("a", "eval_loss") == history("b", "eval_loss") != {}


def test_a_separate_reference_from_a_recipe(keys):
    other = save_tiny_model("other", seed=5)
    run("dpo", **keys | {"train_file": write_jsonl("pairs.jsonl", pairs(8))}, ref_model_name_or_path=other)
    assert history("out", "drift/chosen")[0] == pytest.approx(history("out", "rewards/chosen")[1], rel=1e-4)
    assert history("out", "drift/chosen")[0] != 0


def test_a_starved_run_fails_without_a_traceback_or_a_final_model(keys, capsys, wandb_folder):
    recipe = write_recipe("recipe.yaml", loss_type="lambda_pr", pr_lambda=0.1, pr_gamma=1e-5, report_to="wandb", **keys)
    assert main(["sft", "--config", recipe]) == 1
    message = capsys.readouterr().err
    assert "raise `pr_gamma`" in message and "Traceback" not in message and not Path("out/model.safetensors").exists()


def test_an_interrupted_run_that_cannot_resume_does_not_say_that_it_can(keys, capsys):
    interrupt("dpo", step=1, **keys | {"train_file": write_jsonl("pairs.jsonl", pairs(16))}, sync_ref_model=True)
    message = capsys.readouterr().err
    assert "saved in out/checkpoint-1, from whose weights" in message and "resume_from_checkpoint" not in message


def test_the_record_holds_every_field_and_each_change_of_length(keys, capsys):
    run("sft", **keys)
    first = record()
    assert list(first) == ["format", "version", *RunRecord.model_fields]
    assert (first["finished"], first["split_by_row"], first["resumes"]) == (True, False, [])
    resumed = keys | {"resume_from_checkpoint": True, "max_steps": 3}
    assert "`max_steps` was 2 in the run being resumed" in refusal(capsys, "sft", **resumed | {"max_steps": 1})
    assert "`max_grad_norm`" in refusal(capsys, "sft", **resumed, max_grad_norm=0.5)
    run("sft", **resumed | {"logging_steps": 2})
    assert record()["resumes"] == [{"step": 2, "earlier": {"max_steps": 2}}]
