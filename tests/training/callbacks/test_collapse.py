"""Variety during training, and the alert when it collapses."""

from pathlib import Path

import pytest
import wandb
from trl import DPOConfig, DPOTrainer

from tests.support.commands import history, run
from tests.support.data import completions, pairs, write_jsonl
from tests.support.training import KillAfter, Killed, dpo, logged, logged_steps, sft
from tests.support.wandb_file import offline_runs
from trl_coverage import PrecisionRecallCallback, sample
from trl_coverage.cli.main import main
from trl_coverage.errors import SetupError
from trl_coverage.training.callbacks.stored_state import restore

ANSWERS = list("0123456789")  # no two of them mean the same
QUESTIONS = [{"prompt": f"{letter}?", "answers": ANSWERS} for letter in "abcd"]
ONE_ANSWER = [{"prompt": row["prompt"], "completion": "7"} for row in QUESTIONS] * 2


@pytest.fixture
def collapsing(tiny, helpers):
    def make(**settings):
        options = {key: settings.pop(key) for key in [*settings] if key.startswith("collapse_")}
        fast = {"optim": "adamw_torch", "learning_rate": 0.03, "per_device_train_batch_size": 8, "max_steps": 12}
        trainer = sft(tiny, ONE_ANSWER, **fast | settings)
        sampling = {"num_samples": 32, "max_new_tokens": 1, "steps": 3}
        trainer.add_callback(PrecisionRecallCallback(trainer, QUESTIONS, **sampling, **helpers, **options))
        return trainer

    return make


def test_it_logs_from_step_0_and_alerts_once_in_the_log_and_in_wandb(collapsing, caplog, wandb_folder):
    trainer = collapsing(report_to="wandb")
    prompts = [row["prompt"] for row in QUESTIONS]
    drawn = sample(trainer.model, trainer.processing_class, prompts, num_samples=32, max_new_tokens=1, seed=42)
    at_first = len({(each.prompt_index, each.text) for each in drawn if each.text in ANSWERS}) / 4
    trainer.train()
    distinct = logged(trainer, "eval_distinct")
    assert logged_steps(trainer, "eval_distinct") == [0, 3, 6, 9, 12] and distinct[0] == at_first > 2 > distinct[-1]
    assert logged(trainer, "eval_top_share")[-1] > 0.9 and logged(trainer, "eval_sound") == logged(
        trainer, "eval_precision"
    )
    assert caplog.text.count("Collapse at step") == 1
    wandb.finish()
    assert [each.title for each in offline_runs(wandb_folder)[0].alerts] == ["Collapse"]


def test_the_alert_can_stop_a_run_and_survives_a_resume(collapsing, caplog):
    saving = {"save_strategy": "steps", "save_steps": 3, "collapse_stop": True, "max_steps": 30}
    whole = collapsing(**saving, output_dir="whole")
    whole.train()
    killed = collapsing(**saving)
    killed.add_callback(KillAfter(4))
    with pytest.raises(Killed):
        killed.train()
    resumed = collapsing(**saving)
    resumed.train(resume_from_checkpoint=True)
    assert resumed.state.global_step == whole.state.global_step < 30
    assert restore(resumed.state, "collapse") == restore(whole.state, "collapse")
    again = collapsing(**saving)
    again.train(resume_from_checkpoint=True)
    assert again.state.global_step == whole.state.global_step and "has stopped this run" in caplog.text


def test_a_run_that_ends_collapsed_alerts_and_a_steady_one_does_not(collapsing, caplog):
    collapsing(learning_rate=1e-6).train()
    assert "Collapse" not in caplog.text
    collapsing(collapse_patience=99).train()
    assert "Collapse at step 12" in caplog.text


@pytest.mark.parametrize(("figure", "best"), [("distinct", max), ("top_share", min)])
def test_they_pick_the_best_checkpoint(collapsing, figure, best):
    every_3 = {"eval_strategy": "steps", "eval_steps": 3, "save_strategy": "steps", "save_steps": 3}
    trainer = collapsing(eval_dataset=completions(2), metric_for_best_model=figure, **every_3)
    trainer.train()
    values = logged(trainer, f"eval_{figure}")[1:]
    assert len(set(values)) > 1 and trainer.state.best_metric == best(values)


def test_prompts_alone_serve_from_a_recipe_and_reach_the_report(tiny, helpers, capsys):
    keys = {f"coverage_{key}": value for key, value in helpers.items()} | {"coverage_max_new_tokens": 3}
    prompts = write_jsonl("prompts.jsonl", [{"prompt": row["prompt"]} for row in QUESTIONS])
    training = {"model_name_or_path": tiny, "train_file": write_jsonl("rows.jsonl", ONE_ANSWER), "max_steps": 1}
    run("sft", **training, **keys, output_dir="out", coverage_eval=True, coverage_eval_file=prompts)
    assert [*history("out", "eval_distinct")] == [0, 1] and not history("out", "eval_recall")
    assert main(["report", "out", "--output_dir", "report"]) == 0 and Path("report/variety.png").exists()
    assert "Variety at the last evaluation" in capsys.readouterr().out


def test_under_a_stock_dpo_trainer_the_held_out_pairs_prompts_serve(tiny, helpers):
    trainer = dpo(tiny, pairs(4), trainer=DPOTrainer, config=DPOConfig, eval_dataset=pairs(3, seed=1))
    trainer.add_callback(PrecisionRecallCallback(trainer, max_new_tokens=2, num_samples=2, **helpers))
    assert {"eval_distinct", "eval_sound"} <= trainer.evaluate().keys()
    trainer.args.metric_for_best_model = "distinct"
    with pytest.raises(SetupError, match="needs variety measured"):
        PrecisionRecallCallback(trainer, QUESTIONS, variety=False)
