"""How `CoverageSFTTrainer` evaluates, stops, resumes and combines."""

import json
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from peft import PromptTuningConfig
from transformers import TrainingArguments
from trl import SFTConfig, SFTTrainer

from tests.support import oracle
from tests.support.data import completions
from tests.support.models import lora
from tests.support.training import KillAfter, Killed, assert_same_steps, gradients_of, logged, sft, weights_of
from trl_coverage import CoverageSFTConfig, CoverageSFTTrainer
from trl_coverage.errors import SetupError, TrainingError
from trl_coverage.objectives.sft import OBJECTIVES

ROWS = completions(48)
STARVING = {"loss_type": "lambda_pr", "pr_lambda": 0.1, "pr_gamma": 1e-5}


@pytest.mark.parametrize("loss_type", OBJECTIVES)
def test_eval_loss_is_plain_nll_even_before_training(tiny, loss_type):
    model = oracle.load64(tiny)
    expected = -torch.cat([oracle.log_probs(model, *oracle.encode(**row)) for row in ROWS[:8]]).mean().item()
    trainer = sft(tiny, [row | {"prompt": "a?"} for row in ROWS], loss_type=loss_type, eval_dataset=ROWS[:8])
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-5)
    assert trainer.args.loss_type == loss_type


def test_evaluation_leaves_the_window_alone(tiny):
    evaluating = {"eval_dataset": completions(8, seed=1), "eval_strategy": "steps", "eval_on_start": True}
    runs = [gradients_of(sft(tiny, ROWS, loss_type="truncr", trunc_window=8, **extra)) for extra in ({}, evaluating)]
    assert_same_steps(*runs, tolerance=0)


def test_nll_is_logged_by_a_run_shorter_than_the_logging_interval(tiny):
    trainer = sft(tiny, ROWS[:8], logging_steps=10)
    assert trainer.train().training_loss == pytest.approx(*logged(trainer, "nll"))


@pytest.mark.parametrize(("max_steps", "stops_at"), [(3, 3), (500, 10)])
def test_a_starved_objective_stops_and_names_the_setting(tiny, max_steps, stops_at):
    with pytest.raises(TrainingError, match=r"kept \d+ of \d+ supervised tokens.*pr_gamma"):
        sft(tiny, ROWS, max_steps=max_steps, save_strategy="steps", **STARVING).train()
    assert Path(f"out/checkpoint-{stops_at}/trainer_state.json").is_file()


def test_starved_truncation_stops(tiny):
    settings = {"loss_type": "truncr", "trunc_fraction": 0.999, "trunc_window": 400, "learning_rate": 0.0}
    rows = [{"prompt": "a", "completion": f"{number}"} for number in range(2400)]
    with pytest.raises(TrainingError, match="trunc_fraction"):
        sft(tiny, rows, per_device_train_batch_size=100, **settings).train()


def test_a_step_that_keeps_nothing_has_zero_loss_and_does_not_stop_the_run(tiny):
    trainer = sft(tiny, ROWS, loss_type="truncr", trunc_fraction=0.8, per_device_train_batch_size=1)
    trainer.train()
    steps = list(zip(logged(trainer, "coverage/kept_fraction"), logged(trainer, "loss"), strict=True))
    assert len(steps) == len(ROWS)
    assert {loss for kept, loss in steps if kept == 0} == {0}


@pytest.mark.parametrize("alpha", [9, 40])
def test_an_overflowing_weight_stops_before_a_checkpoint(tiny, alpha):
    with pytest.raises(TrainingError, match="max_token_weight"):
        sft(
            tiny, ROWS, loss_type="c_div", c_div_alpha=alpha, max_token_weight=None, save_strategy="steps", save_steps=1
        ).train()
    assert not list(Path("out").glob("checkpoint-*"))


@pytest.mark.parametrize("loss_type", OBJECTIVES)
def test_generation_still_stops_when_pad_is_the_end_token(tiny, loss_type):
    rows = [{"prompt": "a?", "completion": text} for text in ("bc", "de", "fgh", "i")] * 2
    fast = {"optim": "adamw_torch", "learning_rate": 0.01, "max_steps": 40}
    trainer = sft(tiny, rows, loss_type=loss_type, nll_warmup_steps=5 * (loss_type != "nll"), **fast)
    trainer.train()
    tokenizer = trainer.processing_class
    assert tokenizer.pad_token == tokenizer.eos_token
    prompts = tokenizer(["a?"] * 50, return_tensors="pt")
    drawn = trainer.model.generate(**prompts, do_sample=True, top_k=0, max_new_tokens=8)
    assert (drawn == tokenizer.eos_token_id).any(dim=1).float().mean() >= 0.9


@pytest.mark.parametrize("adapter", [None, lora()], ids=["full", "lora"])
def test_three_steps_a_kill_and_three_more_equal_six(tiny, adapter):
    def build(**extra):
        saving = {"save_strategy": "steps", "save_steps": 3, "optim": "adamw_torch", "peft_config": adapter}
        return sft(tiny, ROWS, loss_type="truncr", trunc_window=16, train_sampling_strategy="random", **saving, **extra)

    whole = build(output_dir="whole")
    whole.train()
    with pytest.raises(Killed):
        build(callbacks=[KillAfter(3)]).train()
    resumed = build()
    resumed.train(resume_from_checkpoint=True)
    torch.testing.assert_close(weights_of(resumed.model), weights_of(whole.model), rtol=0, atol=0)
    assert logged(resumed, "coverage/kept_fraction") == logged(whole, "coverage/kept_fraction")
    assert logged(whole, "coverage/kept_fraction")[3] < 1


@pytest.mark.parametrize(("version", "outcome"), [(1, 0.0), (2, "Upgrade")])
def test_stored_window_formats(tiny, version, outcome):
    saving = {"loss_type": "truncr", "save_strategy": "steps"}
    sft(tiny, ROWS, max_steps=1, **saving).train()
    path = Path("out/checkpoint-1/trainer_state.json")
    state = json.loads(path.read_text())
    state["stateful_callbacks"]["trl_coverage/truncation"] = {"version": version, "score": "mean", "steps": [[-99.0]]}
    path.write_text(json.dumps(state))
    trainer = sft(tiny, ROWS, max_steps=2, **saving)
    if isinstance(outcome, str):
        with pytest.raises(SetupError, match=outcome):
            trainer.train(resume_from_checkpoint=True)
    else:
        trainer.train(resume_from_checkpoint=True)
        assert logged(trainer, "coverage/kept_fraction")[-1] == outcome


@pytest.mark.parametrize("packing", [False, True])
def test_rows_lost_to_max_length_are_counted(tiny, caplog, packing):
    lengths = [(3, 2), (3, 2), (4, 20), (10, 2), (15, 2)]
    rows = [{"prompt": "a" * prompt, "completion": "b" * completion} for prompt, completion in lengths]
    sft(tiny, rows, max_length=10, packing=packing)
    assert "2 of 5 rows are lost" in caplog.text and "1 of 5 rows reach the limit" in caplog.text
    with pytest.raises(SetupError, match="Raise `max_length`"):
        sft(tiny, rows, max_length=3, packing=packing)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"loss_type": "trunk"}, "Did you mean `trunc`"),
        ({"loss_type": "c_div", "label_smoothing_factor": 0.1}, "label_smoothing_factor"),
        ({"loss_type": "dft", "label_smoothing_factor": 0.1}, "label_smoothing_factor"),
        ({"loss_type": "truncr", "packing": True, "packing_strategy": "wrapped"}, "packing_strategy"),
        ({"loss_type": "lambda_pr", "packing": True, "packing_strategy": "bfd_split"}, "packing_strategy"),
        ({"trunc_fraction": 1}, r"trunc_fraction.*\[0, 1\)"),
        ({"pr_lambda": 2, "pr_gamma": 0}, "(?s)pr_lambda.*pr_gamma"),
        ({"c_div_alpha": float("nan")}, "c_div_alpha"),
        ({"trunc_score": "max"}, "trunc_score"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings, named):
    with pytest.raises(SetupError, match=named):
        CoverageSFTConfig(**settings)


def test_a_loss_function_is_refused_before_the_model_loads():
    with pytest.raises(SetupError, match="compute_loss_func"):
        CoverageSFTTrainer("no/such-model", CoverageSFTConfig(loss_type="gold"), compute_loss_func=print)


def test_context_parallelism_is_refused(tiny):
    class SplitSequences(CoverageSFTTrainer):
        def get_cp_size(self):  # a real one needs two GPUs
            return 2

    with pytest.raises(SetupError, match="cp_size"):
        sft(tiny, ROWS, trainer=SplitSequences, loss_type="c_div")


def test_a_setting_of_another_objective_is_pointed_out(tiny, caplog):
    sft(tiny, ROWS, loss_type="truncr", trunc_fraction=0.5, c_div_alpha=2)
    assert "`loss_type: truncr` does not use `c_div_alpha`." in caplog.text


@pytest.mark.parametrize("args", [None, "TrainingArguments"])
def test_stock_ways_of_calling_work(tiny, args):
    trainer = CoverageSFTTrainer(tiny, args and TrainingArguments("out"), None, Dataset.from_list(ROWS[:8]))
    trainer.train()
    assert trainer.model.dtype == torch.float32 and logged(trainer, "nll")


class Doubling(SFTTrainer):
    def __init__(self, *args, factor=2, **kwargs):
        super().__init__(*args, **kwargs)
        self.factor = factor

    def compute_loss(self, model, inputs, **kwargs):
        assert model.config.model_type == "llama"
        return self.factor * super().compute_loss(model, inputs, **kwargs)


@pytest.mark.parametrize("bases", [(Doubling, CoverageSFTTrainer), (CoverageSFTTrainer, Doubling)])
def test_a_users_subclass_combines_in_either_order(tiny, bases):
    (plain,) = gradients_of(sft(tiny, ROWS[:8], loss_type="c_div"))
    combined = gradients_of(sft(tiny, ROWS[:8], trainer=type("Both", bases, {}), loss_type="c_div"))
    assert_same_steps(combined, [{name: 2 * gradient for name, gradient in plain.items()}], tolerance=1e-6)


def test_a_subclass_that_would_bypass_the_objective_is_refused(tiny):
    class OwnLoss(SFTTrainer):
        def compute_loss(self, model, inputs, **_):
            return model(**inputs).loss

    with pytest.raises(SetupError, match="cannot be applied"):
        sft(tiny, ROWS, trainer=type("Both", (CoverageSFTTrainer, OwnLoss), {}), loss_type="c_div").train()


def test_prompt_tunings_virtual_tokens_do_not_shift_the_weights(tiny):
    def run(loss_type, **classes):
        adapter = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        return gradients_of(sft(tiny, ROWS[:8], loss_type=loss_type, peft_config=adapter, **classes))

    assert_same_steps(run("dft"), run("dft", trainer=SFTTrainer, config=SFTConfig), tolerance=0)


@pytest.mark.parametrize(("loss_type", "paper"), [("c_div", "2508.09654"), ("trunc", "2004.14589"), ("nll", None)])
def test_the_model_card_cites_the_objective(tiny, loss_type, paper):
    sft(tiny, ROWS, loss_type=loss_type).create_model_card("name")
    card = Path("out/README.md").read_text()
    assert f"papers/{paper}" in card if paper else "introduced in" not in card
