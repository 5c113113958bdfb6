"""The callbacks in `callbacks=[...]`, with TRL's other trainers, and choosing a checkpoint by drift."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import EarlyStoppingCallback
from trl import (
    DPOConfig,
    DPOTrainer,
    GRPOConfig,
    GRPOTrainer,
    KTOConfig,
    KTOTrainer,
    RLOOConfig,
    RLOOTrainer,
    SFTConfig,
    SFTTrainer,
)

from tests.support import oracle
from tests.support.commands import refusal
from tests.support.data import as_chat, completions, pairs
from tests.support.models import CHAT_TEMPLATE, lora, save_tiny_model
from tests.support.training import PLAIN, dpo, logged, logged_steps, relative_error, sft, weights_of
from tests.support.wandb_file import offline_runs
from trl_coverage import PrecisionRecallCallback, RewardDriftCallback, sample
from trl_coverage.cli.main import main
from trl_coverage.errors import SetupError

LETTERS = list("abcdefghijklmnop")
QUESTIONS = [{"prompt": f"{number}?", "answers": LETTERS} for number in range(6)]
ONE_LETTER = {"eval_dataset": QUESTIONS, "max_new_tokens": 1, "num_samples": 4, "steps": 1}
STOCK_DPO = {"trainer": DPOTrainer, "config": DPOConfig}
KTO = {"trainer": KTOTrainer, "config": KTOConfig}
ONLINE = pytest.mark.parametrize("kinds", [(GRPOTrainer, GRPOConfig), (RLOOTrainer, RLOOConfig)], ids=["grpo", "rloo"])


def unpaired(count, seed=0):
    return [row | {"label": at % 3 > 0} for at, row in enumerate(completions(count, seed))]


def has_vowel(completions, **_):
    return [float(any(vowel in str(each) for vowel in "aei")) for each in completions]


def online(kinds, model, rows=QUESTIONS, callbacks=(), eval_dataset=None, **settings):
    common = {name: value for name, value in PLAIN.items() if name != "train_sampling_strategy"}
    config = kinds[1](**common | {"max_steps": 2, "num_generations": 4, "max_completion_length": 3} | settings)
    data = {"train_dataset": Dataset.from_list(rows), "eval_dataset": eval_dataset}
    return kinds[0](model, has_vowel, config, **data, callbacks=[*callbacks])


def precision_now(trainer):
    prompts, options = [row["prompt"] for row in QUESTIONS], {"max_new_tokens": 1, "num_samples": 4, "seed": 42}
    return np.mean(
        [each.text in LETTERS for each in sample(trainer.model, trainer.processing_class, prompts, **options)]
    )


@pytest.mark.parametrize(
    ("build", "rows", "classes"),
    [
        (sft, completions(16), {"trainer": SFTTrainer, "config": SFTConfig}),
        (sft, completions(16), {}),
        (dpo, pairs(16), STOCK_DPO),
        (dpo, pairs(16), {}),
        (dpo, unpaired(16), KTO),
    ],
    ids=["stock sft", "our sft", "stock dpo", "our dpo", "kto"],
)
def test_in_the_list_of_callbacks_they_log_what_they_do_when_given_the_trainer(tiny, build, rows, classes):
    kinds = [(PrecisionRecallCallback, ONE_LETTER), *[(RewardDriftCallback, {"steps": 1})] * (build is dpo)]
    listed = build(tiny, rows, **classes, callbacks=[kind(**options) for kind, options in kinds])
    listed.train()
    given = build(tiny, rows, **classes)
    for kind, options in kinds:
        given.add_callback(kind(given, **options))
    given.train()
    assert logged(listed, "eval_precision")[-1] == precision_now(listed) > 0
    for key in ("eval_recall", "drift/chosen"):
        assert logged(listed, key) == logged(given, key)
    assert logged_steps(listed, "drift/chosen") == [0, 1, 2] * (build is dpo)


def test_one_callback_serves_one_trainer_after_another_and_may_be_given_as_its_class(tiny):
    callbacks = [PrecisionRecallCallback(**ONE_LETTER), RewardDriftCallback]
    for rate in (0, 0.05):
        trainer = dpo(tiny, pairs(8), **STOCK_DPO, callbacks=callbacks, learning_rate=rate)
        trainer.train()
        assert logged(trainer, "eval_precision") == [precision_now(trainer)]
        assert bool(logged(trainer, "drift/chosen")[-1]) == bool(rate)


def test_it_measures_the_trainers_own_evaluation_data_without_any_training(tiny):
    rows = [{"prompt": row["prompt"], "completion": "a", "answers": LETTERS} for row in QUESTIONS]
    callbacks = [PrecisionRecallCallback(max_new_tokens=1, num_samples=4)]
    trainer = sft(tiny, completions(8), SFTTrainer, SFTConfig, eval_dataset=rows, callbacks=callbacks)
    assert trainer.evaluate()["eval_precision"] == precision_now(trainer)


def test_mistakes_are_named(tiny):
    with pytest.raises(SetupError, match="is the trainer; got list"):
        PrecisionRecallCallback(QUESTIONS)
    with pytest.raises(SetupError, match="got SFTTrainer"):
        sft(tiny, completions(8), SFTTrainer, SFTConfig, callbacks=[RewardDriftCallback()]).train()
    with pytest.raises(SetupError, match="needs desirable completions"):
        rows = [row | {"label": False} for row in completions(8)]
        dpo(tiny, rows, **KTO, callbacks=[RewardDriftCallback()]).train()


@ONLINE
def test_online_trainers_are_measured_and_train_as_they_would_unmeasured(tiny, kinds):
    watched = online(kinds, tiny, callbacks=[PrecisionRecallCallback(**ONE_LETTER)], learning_rate=0.3)
    start = weights_of(watched.model)
    watched.train()
    alone = online(kinds, tiny, learning_rate=0.3)
    alone.train()
    assert (
        relative_error(weights_of(watched.model), weights_of(alone.model))
        == 0
        < relative_error(weights_of(alone.model), start)
    )
    assert logged_steps(watched, "eval_recall") == [1, 2] and logged(watched, "eval_precision")[-1] == precision_now(
        watched
    )
    assert logged(watched, "reward") == logged(alone, "reward")


@ONLINE
def test_they_lend_their_length_template_settings_and_reward_function(kinds, capsys):
    model = save_tiny_model("model", CHAT_TEMPLATE + "{{ opening }}")
    rows, seen = [as_chat({"prompt": row["prompt"]}) for row in QUESTIONS[:4]], []

    def reward(completions, **_):
        seen.extend(each[0]["content"] for each in completions)
        return has_vowel(completions)

    callbacks = [PrecisionRecallCallback(verifier=reward, temperature=0, num_samples=1)]
    settings = {"chat_template_kwargs": {"opening": "xyz"}, "max_completion_length": 5}
    trainer = online(kinds, model, rows, callbacks, Dataset.from_list(rows), **settings)
    assert "eval_precision" in trainer.evaluate() and "at most 5 tokens" in capsys.readouterr().out
    rendered = [f"<user>{row['prompt']}<assistant>xyz" for row in QUESTIONS[:4]]
    expected = sample(trainer.model, trainer.processing_class, rendered, temperatures=[0], max_new_tokens=5)
    assert sorted(seen) == sorted(each.text for each in expected)


@pytest.mark.parametrize("labels", [(True, False), (1, 0)])
def test_an_undesirable_completion_is_no_reference(tiny, labels):
    rows = [
        {"prompt": row["prompt"], "completion": letter, "label": labels[letter not in LETTERS]}
        for row in QUESTIONS
        for letter in [*LETTERS, *"qrstuvwxyz0123456789"]
    ]
    callbacks = [PrecisionRecallCallback(max_new_tokens=1, num_samples=4, scoring="answers")]
    trainer = dpo(
        tiny,
        unpaired(8),
        **KTO,
        eval_dataset=[*rows, {"prompt": "x?", "completion": "a", "label": labels[1]}],
        callbacks=callbacks,
    )
    assert trainer.evaluate()["eval_precision"] == precision_now(trainer)


@pytest.mark.parametrize(
    "settings", [{}, {"precompute_ref_log_probs": True}, {"peft_config": lora()}], ids=["full", "precomputed", "lora"]
)
def test_ktos_drift_is_that_of_float64(tiny, settings):
    rows = unpaired(9, seed=1)
    trainer = dpo(
        tiny, unpaired(16), **KTO, **settings, eval_dataset=rows, learning_rate=0.05, callbacks=[RewardDriftCallback()]
    )
    trainer.train()
    policy, reference = trainer.model.double().eval(), oracle.load64(tiny)
    encoded = [oracle.encode(row["prompt"], row["completion"]) for row in rows]
    with torch.no_grad():
        ratios = np.array(
            [float(sum(oracle.log_probs(policy, *each)) - sum(oracle.log_probs(reference, *each))) for each in encoded]
        )
    good, lengths = np.array([row["label"] for row in rows]), np.array([sum(supervised) for _, supervised in encoded])
    last = next(entry for entry in reversed(trainer.state.log_history) if "drift/chosen" in entry)
    assert {key: value for key, value in last.items() if key.startswith("drift/")} == pytest.approx(
        {
            "drift/chosen": 0.1 * ratios[good].mean(),
            "drift/rejected": 0.1 * ratios[~good].mean(),
            "drift/chosen_p10": 0.1 * np.percentile(ratios[good], 10),
            "drift/chosen_below_zero": (ratios[good] < 0).mean(),
            "drift/chosen_per_token": ratios[good].sum() / lengths[good].sum(),
        },
        rel=5e-3,
    )


def test_ktos_drift_alerts_and_reaches_wandb_and_the_report(tiny, wandb_folder, capsys):
    import wandb

    rows = [row | {"label": True} for row in completions(16)]
    callbacks = [RewardDriftCallback(threshold=1e9, patience=2, steps=1, stop=True)]
    trainer = dpo(tiny, rows, **KTO, callbacks=callbacks, report_to="wandb")
    trainer.train()
    trainer.save_state()
    wandb.finish()
    (run,) = offline_runs(wandb_folder)
    assert trainer.state.global_step == 1 and "desirable_weight" in run.alerts[0].text
    assert {each["completion"] for each in run.table("drift/most_fallen")} <= {
        f"{row['completion']}<eos>" for row in rows
    }
    assert main(["report", "out"]) == 0 and "Reward drift at the last probe" in capsys.readouterr().out


EVERY_STEP = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}


@pytest.mark.parametrize(("figure", "best"), [("drift/chosen_per_token", max), ("eval_drift/calibration_error", min)])
@pytest.mark.parametrize("stock", [False, True])
def test_a_drift_figure_picks_the_best_checkpoint(tiny, figure, best, stock):
    def trained(steps, **settings):
        own = STOCK_DPO | {"callbacks": [RewardDriftCallback(steps=steps)]} if stock else {"drift_steps": steps}
        trainer = dpo(tiny, pairs(32), eval_dataset=pairs(5, seed=1), learning_rate=1e-3, **own, **settings)
        trainer.train()
        return trainer

    values = logged(trained(1), figure.removeprefix("eval_"))[1:]
    trainer = trained(100, **EVERY_STEP, metric_for_best_model=figure, load_best_model_at_end=True)
    assert trainer.state.best_model_checkpoint.endswith(f"-{values.index(best(values)) + 1}") and len(set(values)) == 4
    assert trainer.evaluate()[f"eval_{figure.removeprefix('eval_')}"] == pytest.approx(best(values))


@pytest.mark.parametrize("figure", ["drift/chosen", "drift/a/chosen"])
def test_early_stopping_counts_a_drift_figure_once_for_each_evaluation(tiny, figure):
    sets = {name: Dataset.from_list(pairs(3, seed)) for seed, name in enumerate("ab")}
    keys = EVERY_STEP | {"metric_for_best_model": figure, "callbacks": [EarlyStoppingCallback(3)], "learning_rate": 0}
    trainer = dpo(tiny, pairs(64), eval_dataset=sets, **keys)
    trainer.train()
    assert json.loads(Path("out/checkpoint-4/trainer_state.json").read_text())["best_global_step"] == 1
    assert trainer.state.global_step == 4


def test_a_drift_figure_that_will_not_be_there_is_refused(tiny, capsys):
    keys = EVERY_STEP | {"eval_dataset": pairs(2)}
    with pytest.raises(SetupError, match="Did you mean `drift/chosen_per_token`"):
        dpo(tiny, pairs(8), **keys, metric_for_best_model="drift/chosen_per_tokn")
    with pytest.raises(SetupError, match="`drift_steps: 0` turns off"):
        dpo(tiny, pairs(8), **keys, metric_for_best_model="drift/chosen", drift_steps=0)
    assert "is a figure of `dpo`" in refusal(
        capsys, "sft", model_name_or_path=tiny, metric_for_best_model="drift/chosen"
    )
