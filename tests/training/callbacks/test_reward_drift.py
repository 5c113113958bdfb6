"""`RewardDriftCallback`, on our trainer and on a stock one."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import wandb
from datasets import Dataset
from transformers import EarlyStoppingCallback, TrainerCallback
from trl import DPOConfig, DPOTrainer

from tests.support import oracle
from tests.support.data import completions, pairs
from tests.support.models import lora, save_tiny_model
from tests.support.training import KillAfter, Killed, dpo, logged, logged_steps, sft, weights_of
from tests.support.wandb_file import offline_runs
from trl_coverage import RewardDriftCallback
from trl_coverage.errors import SetupError

ROWS, HELD_OUT = pairs(48), pairs(11, seed=1)
STOCK = {"trainer": DPOTrainer, "config": DPOConfig}
ALWAYS_DRIFTED = {"drift_steps": 1, "drift_threshold": 1e9}


def watched_stock(model, rows, callback, **settings):
    trainer = dpo(model, rows, **STOCK, **settings)
    trainer.add_callback(RewardDriftCallback(trainer, **callback))
    return trainer


@pytest.mark.parametrize("precompute", [False, True])
@pytest.mark.parametrize("kind", ["stock", "ours", "rewards"])
def test_metrics_equal_float64_on_the_held_out_pairs(tiny, kind, precompute):
    settings = {"eval_dataset": HELD_OUT, "precompute_ref_log_probs": precompute, "beta": 0.2}
    if kind == "stock":
        trainer = watched_stock(tiny, ROWS, {"steps": 4}, learning_rate=0.01, **settings)
    else:
        trainer = dpo(
            tiny, ROWS, drift_steps=4, reward_columns=["good", "bad"] if kind == "rewards" else None, **settings
        )
    trainer.train()
    trainer.save_model("result")

    policy, reference = oracle.load64("result"), oracle.load64(tiny)
    ratios = np.array([[ratio.item() for ratio in oracle.log_ratios(policy, reference, row)] for row in HELD_OUT])
    gaps = np.array([[row["good"] - row["bad"] if kind == "rewards" else 1] for row in HELD_OUT])
    expected = {
        "chosen": 0.2 * ratios[:, 0].mean(),
        "rejected": 0.2 * ratios[:, 1].mean(),
        "chosen_p10": 0.2 * np.quantile(ratios[:, 0], 0.1),
        "chosen_below_zero": (ratios[:, 0] < 0).mean(),
        "chosen_per_token": ratios[:, 0].sum() / sum(len(row["chosen"]) + 1 for row in HELD_OUT),
        "accuracy": (ratios[:, 0] > ratios[:, 1]).mean(),
        "calibration_error": ((0.2 * ratios - gaps * [0.5, -0.5]) ** 2).mean() ** 0.5,
    }
    assert {key: logged(trainer, f"drift/{key}")[-1] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert logged_steps(trainer, "drift/chosen") == [0, 4, 6]
    assert logged(trainer, "drift/chosen_below_zero")[0] == 0


def test_the_probe_is_seeded_and_spans_every_evaluation_set(tiny):
    sets = {name: Dataset.from_list([row | {"source": name} for row in ROWS]) for name in "ab"}

    def probe(seed):
        trainer = dpo(tiny, ROWS, eval_dataset=sets, seed=seed, **STOCK)
        return RewardDriftCallback(trainer, num_pairs=10).probe(trainer.state).rows

    assert probe(1) == probe(1) != probe(2)
    assert sorted(row["source"] for row in probe(1)) == ["a"] * 5 + ["b"] * 5


@pytest.mark.parametrize("adapter", [None, lora(lora_dropout=0.2)], ids=["full", "lora"])
def test_training_is_identical_with_and_without_the_callback(adapter):
    folder = save_tiny_model("noisy", attention_dropout=0.2)
    noisy = {"disable_dropout": False, "train_sampling_strategy": "random", "activation_checkpointing": True}
    runs = []
    for watched in (False, True):
        trainer = dpo(folder, ROWS, peft_config=copy.deepcopy(adapter), logging_steps=2, **noisy, **STOCK)
        if watched:
            trainer.add_callback(RewardDriftCallback(trainer, steps=1))
        trainer.train()
        assert trainer.model.training and "train_loss" in trainer.state.log_history[-1]
        runs.append((weights_of(trainer.model), [entry for entry in trainer.state.log_history if "loss" in entry]))
    torch.testing.assert_close(runs[0][0], runs[1][0], rtol=0, atol=0)
    assert runs[0][1] == runs[1][1] and len(runs[0][1]) == 3


@pytest.fixture(scope="module")
def near_twins(tiny, tmp_path_factory):
    """A model that already likes both answers, which differ in one letter: where DPO drags the chosen one down."""
    rows = [{"prompt": f"{n}?", "chosen": "abcdefgh", "rejected": "abcdefgg"} for n in range(8)]
    both = [{"prompt": row["prompt"], "completion": row[side]} for row in rows for side in ("chosen", "rejected")]
    folder = str(tmp_path_factory.mktemp("sft"))
    trainer = sft(tiny, both, optim="adamw_torch", learning_rate=0.01, max_steps=60, output_dir=folder)
    trainer.train()
    trainer.save_model()
    return folder, rows


@pytest.mark.parametrize(("loss_type", "drifts"), [(["sigmoid"], True), (["sigmoid", "sft"], False)])
def test_the_alert_fires_once_on_a_drifting_run_and_not_on_a_healthy_one(near_twins, caplog, loss_type, drifts):
    adam = {"optim": "adamw_torch", "learning_rate": 3e-3, "max_steps": 40}
    trainer = watched_stock(*near_twins, {"steps": 4}, loss_type=loss_type, **adam)
    trainer.train()
    assert logged(trainer, "rewards/margins")[-1] > 0.3, "the margin looks healthy either way"
    assert caplog.text.count("Reward drift at step") == drifts
    assert trainer.state.global_step == 40


def test_a_dip_shorter_than_the_patience_does_not_alert(tiny, caplog):
    trainer = dpo(tiny, ROWS, **STOCK)

    class Dips(RewardDriftCallback):
        def on_step_begin(self, args, state, control, **_):
            self.threshold = -1e9 if state.global_step == 2 else 1e9

    trainer.add_callback(Dips(trainer, steps=1, patience=3, threshold=-1e9))
    trainer.train()
    assert "Reward drift at step 6" in caplog.text


def opposed_sets():
    alike = Dataset.from_list(ROWS[:8])
    return {"alike": alike, "opposed": alike.rename_columns({"chosen": "rejected", "rejected": "chosen"}).take(3)}


def test_each_evaluation_set_has_its_own_figures_and_alert(tiny, caplog):
    trainer = dpo(tiny, ROWS[:8], eval_dataset=opposed_sets(), learning_rate=1e-3, drift_threshold=-0.025)
    trainer.train()
    trainer.save_model("result")
    policy, reference = oracle.load64("result"), oracle.load64(tiny)
    for name, rows in opposed_sets().items():
        expected = 0.1 * np.mean([oracle.log_ratios(policy, reference, row)[0].item() for row in rows])
        assert logged(trainer, f"drift/{name}/chosen")[-1] == pytest.approx(expected, rel=1e-3)
    alike, opposed = (logged(trainer, f"drift/{name}/chosen")[-1] for name in opposed_sets())
    assert logged(trainer, "drift/chosen")[-1] == pytest.approx((8 * alike + 3 * opposed) / 11)
    assert caplog.text.count("Reward drift") == caplog.text.count("responses of `opposed`") == 1


@pytest.mark.parametrize("drift_steps", [1, 100])
def test_a_run_that_is_stopped_early_while_drifted_alerts(tiny, caplog, drift_steps):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = True

    settings = {"learning_rate": 1e-3, "max_steps": 50, "drift_steps": drift_steps, "callbacks": [Stop()]}
    dpo(tiny, ROWS[:8], eval_dataset=opposed_sets()["opposed"], **settings).train()
    assert caplog.text.count("Reward drift at step 1") == 1


@pytest.mark.parametrize("stored_by_set", [False, True])
def test_several_sets_resume_with_their_pairs_and_streaks(tiny, caplog, stored_by_set):
    settings = {"save_strategy": "steps", "save_steps": 2, "drift_patience": 4, "drift_num_pairs": 12, **ALWAYS_DRIFTED}
    with pytest.raises(Killed):
        dpo(tiny, ROWS, eval_dataset=opposed_sets(), callbacks=[KillAfter(2)], **settings).train()
    path = Path("out/checkpoint-2/trainer_state.json")
    state = json.loads(path.read_text())
    assert state["stateful_callbacks"]["trl_coverage/drift"]["num_pairs"] == 12
    if not stored_by_set:
        del state["stateful_callbacks"]["trl_coverage/drift"]["sets"]
        path.write_text(json.dumps(state))
    dpo(tiny, ROWS, eval_dataset=opposed_sets(), **settings).train(resume_from_checkpoint=True)
    assert caplog.text.count("Reward drift") == caplog.text.count("Reward drift at step 3") == 2


def test_the_alert_can_stop_the_run_at_a_checkpoint(tiny, tmp_path):
    trainer = dpo(tiny, ROWS, drift_stop=True, drift_patience=3, save_strategy="steps", **ALWAYS_DRIFTED)
    assert trainer.train().global_step == 2
    assert (tmp_path / "out" / "checkpoint-2").is_dir()
    for stop, steps in [(True, 2), (False, 6)]:
        resumed = dpo(tiny, ROWS, drift_stop=stop, drift_patience=3, save_strategy="steps", **ALWAYS_DRIFTED)
        assert resumed.train(resume_from_checkpoint=True).global_step == steps


@pytest.mark.parametrize("options", [{}, {"precompute_ref_log_probs": True}, {"peft_config": lora()}], ids=str)
def test_a_resumed_run_has_the_same_weights_curve_and_alert(tiny, caplog, options):
    saving = {"save_strategy": "steps", "save_steps": 3, "optim": "adamw_torch", "drift_patience": 6}
    settings = {**saving, **ALWAYS_DRIFTED, **options, "restore_callback_states_from_checkpoint": True}
    whole = dpo(tiny, ROWS, output_dir="whole", **settings)
    whole.train()
    with pytest.raises(Killed):
        dpo(tiny, ROWS, callbacks=[KillAfter(3)], **settings).train()
    resumed = dpo(tiny, ROWS, **settings)
    resumed.train(resume_from_checkpoint=True)
    torch.testing.assert_close(weights_of(resumed.model), weights_of(whole.model), rtol=0, atol=0)
    assert logged(resumed, "drift/chosen") == logged(whole, "drift/chosen")
    assert caplog.text.count("Reward drift at step 5") == 2
    assert resumed.state.stateful_callbacks["trl_coverage/drift"] == {
        "version": 1,
        "num_pairs": 32,
        "last_step": 6,
        "probes_below": 7,
        "alerted": True,
    }


def test_the_last_probe_scores_the_last_weights_not_the_best_checkpoint(tiny):
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    settings = {"eval_dataset": ROWS[:8], "eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 9}
    stopped = dpo(tiny, ROWS[:8], callbacks=[EarlyStoppingCallback(2)], drift_steps=100, **best, **settings)
    stopped.train()
    assert logged_steps(stopped, "drift/chosen") == [0, 3] and stopped.state.best_global_step == 1
    assert logged(stopped, "drift/chosen")[-1] == pytest.approx(logged(stopped, "eval_rewards/chosen")[-1], rel=1e-4)
    assert "train_loss" in stopped.state.log_history[-1]


def test_a_moving_reference_is_scored_afresh(tiny):
    trainer = dpo(tiny, ROWS, sync_ref_model=True, ref_model_sync_steps=2, ref_model_mixup_alpha=1.0, drift_steps=1)
    trainer.train()
    assert [value == 0 for value in logged(trainer, "drift/chosen")] == [True, False] * 3 + [True]


def test_by_default_probes_add_under_five_percent_to_a_long_runs_work(tiny):
    trainer, work = dpo(tiny, pairs(2048), per_device_train_batch_size=16, peft_config=lora()), {}

    def count(_, args, output):
        kind = "training" if torch.is_grad_enabled() else "forward only"
        work[kind] = work.get(kind, 0) + args[0].numel()

    trainer.model.get_input_embeddings().register_forward_hook(count)
    trainer.train()
    probing = work["forward only"] - work["training"]  # the reference sees each training batch once
    assert 0 < probing < 0.05 * 3 * work["training"]
    assert len(logged(trainer, "drift/chosen")) >= 5


def test_a_users_callback_replaces_the_built_in_one(tiny):
    trainer = dpo(tiny, ROWS, drift_steps=1)
    trainer.add_callback(RewardDriftCallback(trainer, steps=5))
    trainer.train()
    assert logged_steps(trainer, "drift/chosen") == [0, 5, 6]


def test_it_can_be_turned_off(tiny):
    trainer = dpo(tiny, ROWS[:8], drift_steps=0)
    trainer.train()
    assert logged(trainer, "loss") and not logged(trainer, "drift/chosen")


def test_it_refuses_other_trainers(tiny):
    with pytest.raises(SetupError, match="DPOTrainer"):
        RewardDriftCallback(sft(tiny, completions(2)))


def test_wandb_gets_every_point_at_its_step_with_the_histogram_table_and_alert(tiny, wandb_folder):
    trainer = dpo(tiny, ROWS, eval_dataset=HELD_OUT, report_to="wandb", drift_steps=2, drift_threshold=1e9)
    trainer.train()
    wandb.finish()

    (run,) = offline_runs(wandb_folder)
    for key in ("loss", "rewards/chosen", "drift/chosen", "drift/calibration_error"):
        assert run.series(f"train/{key}") == dict(zip(logged_steps(trainer, key), logged(trainer, key), strict=True))
    histograms = run.series("drift/chosen_histogram.values")
    assert list(histograms) == [0, 2, 4, 6] and sum(histograms[6]) == len(HELD_OUT)
    assert [alert.title for alert in run.alerts] == ["Reward drift"]

    trainer.save_model("result")
    policy, reference = oracle.load64("result"), oracle.load64(tiny)
    fallen = sorted(HELD_OUT, key=lambda row: oracle.log_ratios(policy, reference, row)[0])[:10]
    table = run.table("drift/most_fallen")
    assert [(row["prompt"], row["chosen"]) for row in table] == [(r["prompt"], f"{r['chosen']}<eos>") for r in fallen]
