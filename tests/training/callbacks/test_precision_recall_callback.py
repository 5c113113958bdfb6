"""`PrecisionRecallCallback`, on our trainers, on stock ones and from recipes."""

import contextlib
import io
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import wandb
from datasets import Dataset
from transformers import EarlyStoppingCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from tests.support.commands import history, run, write_recipe
from tests.support.data import as_chat, completions, pairs, write_jsonl
from tests.support.models import lora, save_tiny_model
from tests.support.training import dpo, logged, logged_steps, sft, weights_of
from tests.support.wandb_file import offline_runs
from trl_coverage import PrecisionRecallCallback, sample
from trl_coverage.cli.main import main
from trl_coverage.errors import SetupError

QUESTIONS = [{"prompt": f"{number}?", "answers": list("abcdefghijklmnop")} for number in range(6)]
ONE_LETTER = {"max_new_tokens": 1, "num_samples": 4}
EVALUATING = {"eval_dataset": completions(2), "eval_strategy": "steps", "eval_steps": 2}


def watched(trainer, references=QUESTIONS, **options):
    trainer.add_callback(PrecisionRecallCallback(trainer, eval_dataset=references, **ONE_LETTER | options))
    return trainer


def test_the_figures_are_those_of_the_samples_and_the_cost_is_printed(tiny, capsys):
    trainer = watched(sft(tiny, completions(8), eval_dataset=completions(2), seed=7), temperature=0.8)
    metrics = trainer.evaluate()
    prompts = [row["prompt"] for row in QUESTIONS]
    drawn = sample(trainer.model, trainer.processing_class, prompts, temperatures=[0.8], seed=7, **ONE_LETTER)
    accepted = np.array([each.text in QUESTIONS[0]["answers"] for each in drawn]).reshape(6, 4)
    assert 0 < accepted.mean() < accepted.any(axis=1).mean()
    assert metrics["eval_precision"] == metrics["eval_pass_at_1"] == pytest.approx(accepted.mean())
    assert metrics["eval_recall"] == metrics["eval_pass_at_4"] == pytest.approx(accepted.any(axis=1).mean())
    assert logged(trainer, "eval_recall") == [metrics["eval_recall"]]
    assert "6 prompts x 4 samples, 24 tokens" in capsys.readouterr().out


def test_leakage_is_logged_on_request_with_width_and_precision(tiny):
    settings = {"coverage_eval": True, "coverage_leakage": True, "coverage_temperature": 1.4, "coverage_num_samples": 2}
    rows = [row | {"completion": "a"} for row in QUESTIONS]
    trainer = sft(tiny, completions(8), eval_dataset=rows, coverage_max_new_tokens=3, **settings)
    metrics, options = trainer.evaluate(), {"temperatures": [1.4], "num_samples": 2, "max_new_tokens": 3, "seed": 42}
    drawn = sample(trainer.model, trainer.processing_class, [row["prompt"] for row in rows], reshape=True, **options)
    for key, name in [("leakage", "retained_mass_90_mean"), ("width", "width_90_pre_mean")]:
        mean = np.mean([each.statistics[name] for each in drawn])
        assert logged(trainer, f"eval_{key}") == [pytest.approx(1 - mean if key == "leakage" else mean, rel=1e-4)]
    assert {"eval_precision", "eval_width_p10"} <= metrics.keys()


@pytest.mark.parametrize(
    ("build", "rows", "classes"),
    [
        (sft, completions(32), {"trainer": SFTTrainer, "config": SFTConfig}),
        (sft, completions(32), {"loss_type": "truncr", "peft_config": lora(lora_dropout=0.3)}),
        (dpo, pairs(32), {"trainer": DPOTrainer, "config": DPOConfig, "disable_dropout": False}),
        (dpo, pairs(32), {}),
    ],
    ids=["stock sft", "our sft", "stock dpo", "our dpo"],
)
def test_training_is_bit_identical_with_it(build, rows, classes):
    folder = save_tiny_model("noisy", attention_dropout=0.2)

    def gambler(completions, **_):
        return [random.random() + np.random.rand() + torch.rand(()).item() for _ in completions]

    runs = []
    for watch in (False, True):
        trainer = build(folder, rows, activation_checkpointing=True, train_sampling_strategy="random", **classes)
        (watched(trainer, steps=1, verifier=gambler, max_new_tokens=3) if watch else trainer).train()
        assert trainer.model.training and trainer.processing_class.padding_side == "right"
        runs.append((weights_of(trainer.model), [entry for entry in trainer.state.log_history if "loss" in entry]))
    torch.testing.assert_close(runs[0][0], runs[1][0], rtol=0, atol=0)
    assert runs[0][1] == runs[1][1] and logged_steps(trainer, "eval_recall") == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("settings", "options", "steps"),
    [
        (EVALUATING, {}, [2, 4, 6, 7]),
        (EVALUATING | {"eval_on_start": True}, {"steps": 4}, [0, 4, 7]),
        (EVALUATING | {"metric_for_best_model": "recall"}, {"steps": 3}, [2, 3, 4, 6, 7]),
        ({}, {}, [7]),
    ],
    ids=["each evaluation", "its own interval", "needed for the best checkpoint", "no evaluation"],
)
def test_when_it_measures(tiny, settings, options, steps):
    trainer = watched(sft(tiny, completions(56), **settings), **options)
    trainer.train()
    assert logged_steps(trainer, "eval_recall") == steps and "train_loss" in trainer.state.log_history[-1]


def test_recall_picks_the_best_checkpoint_and_stops_early(tiny):
    """Training on one answer collapses the model onto it, so recall falls from the start."""
    rows = [{"prompt": "?", "completion": "b"}] * 8
    references = [{"prompt": "?", "clusters": [{"count": 1, "answers": [letter]} for letter in "bcdefghijklmnop"]}]
    best = {
        "load_best_model_at_end": True,
        "metric_for_best_model": "recall",
        "save_strategy": "steps",
        "save_steps": 2,
    }
    trainer = sft(
        tiny, rows, max_steps=40, learning_rate=0.03, callbacks=[EarlyStoppingCallback(2)], **EVALUATING, **best
    )
    watched(trainer, references, num_samples=64).train()
    recalls = logged(trainer, "eval_recall")
    assert (trainer.state.global_step, trainer.state.best_global_step) == (6, 2) and recalls[0] > recalls[-1]
    assert trainer.evaluate()["eval_recall"] == recalls[0], "the reloaded weights are measured afresh"


def test_the_trainers_own_evaluation_data_serves_as_references(tiny):
    rows = [{"prompt": "?", "completion": letter} for letter in "bcdefghij"]
    options = {"scoring": "answers", "num_samples": 50}
    implicit, explicit = (
        watched(sft(tiny, rows, eval_dataset=rows), each, **options).evaluate() for each in (None, rows)
    )
    configured = {"coverage_scoring": "answers", "coverage_num_samples": 50, "coverage_max_new_tokens": 1}
    from_config = sft(tiny, rows, eval_dataset=rows, coverage_eval=True, **configured).evaluate()
    assert implicit["eval_recall"] == explicit["eval_recall"] == from_config["eval_recall"] > 0
    with pytest.raises(SetupError, match="needs an `eval_dataset`"):
        sft(tiny, rows, coverage_eval=True)


@pytest.mark.parametrize(
    ("references", "axis"),
    [(QUESTIONS, "pass_at_k"), ([{"prompt": "?", "clusters": [{"count": 1, "answers": ["b"]}]}], "recall")],
)
def test_wandb_gets_the_figures_the_curve_and_the_samples(tiny, wandb_folder, references, axis):
    trainer = watched(sft(tiny, completions(32), report_to="wandb", **EVALUATING), references, num_prompts=3)
    trainer.train()
    wandb.finish()
    (recorded,) = offline_runs(wandb_folder)
    assert recorded.series("eval/recall") == dict(zip([2, 4], logged(trainer, "eval_recall"), strict=True))
    samples = recorded.table("eval/samples")
    assert len(samples) == 4 * min(len(references), 3)
    assert np.mean([row["accepted"] for row in samples]) == pytest.approx(logged(trainer, "eval_precision")[-1])
    assert axis in recorded.table("eval/curve_table")[0]


def test_a_recipes_verifier_sees_the_eval_files_other_columns(tiny):
    Path("judge.py").write_text(
        "def even(number, trainer_state, **_): return [(n + trainer_state.global_step) % 4 > 0 for n in number]"
    )
    rows = [row | {"number": number} for number, row in enumerate(completions(3))]
    coverage = {"coverage_eval": True, "coverage_verifier": "judge.py:even", "coverage_max_new_tokens": 1}
    files = {"train_file": write_jsonl("a.jsonl", rows), "eval_file": "a.jsonl"}
    run("sft", model_name_or_path=tiny, output_dir="out", num_train_epochs=2, **files, **coverage)
    assert history("out", "eval_recall") == pytest.approx({1: 1, 2: 2 / 3})


def test_rows_split_off_the_training_file_keep_their_other_columns(tiny):
    Path("judge.py").write_text(
        "def f(prompts, echo, **_): print('ASKED', *prompts); return [echo == prompts] * len(echo)"
    )
    rows = [{"prompt": f"{n}?", "completion": "a" * (n + 1), "echo": f"{n}?"} for n in range(8)]
    coverage = {"coverage_eval": True, "coverage_verifier": "judge.py:f", "coverage_num_samples": 1}
    file = write_jsonl("a.jsonl", rows)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run(
            "sft",
            model_name_or_path=tiny,
            output_dir="out",
            train_file=file,
            test_split_size=2,
            max_steps=1,
            **coverage,
        )
    held_out = Dataset.from_list(rows).train_test_split(2, seed=42)["test"]["prompt"]
    assert history("out", "eval_recall") == {1: 1} and set(re.findall(r"ASKED (\S+)", printed.getvalue())) == set(
        held_out
    )


def test_a_dpo_recipe_with_reference_texts_of_its_own(tiny, minilm):
    references = [as_chat({"prompt": f"{n}?", "completion": text}) for n in range(3) for text in ("cat", "dog", "sun")]
    run(
        "dpo",
        model_name_or_path=tiny,
        train_file=write_jsonl("pairs.jsonl", map(as_chat, pairs(16))),
        output_dir="out",
        max_steps=2,
        coverage_eval=True,
        coverage_eval_file=write_jsonl("references.jsonl", references),
        coverage_eval_steps=1,
        coverage_max_new_tokens=4,
        coverage_embedding_model=minilm,
    )
    assert list(history("out", "eval_recall")) == list(history("out", "eval_pooled_coverage")) == [1, 2]
    assert main(["report", "out"]) == 0 and Path("runs/report/training.png").is_file()


def test_a_recipe_that_cannot_be_scored_fails_at_once(tiny, capsys):
    keys = {"model_name_or_path": tiny, "train_file": write_jsonl("a.jsonl", completions(2)), "coverage_eval": True}
    for more, message in [
        ({}, "needs prompts"),
        ({"eval_file": write_jsonl("q.jsonl", QUESTIONS)}, "coverage_eval_file"),
    ]:
        assert main(["sft", "--config", write_recipe("recipe.yaml", **keys | more)]) == 2
        assert message in capsys.readouterr().err
