"""`CalDPOTrainer`'s references, start-up report and refusals."""

import copy
import math
import re
from pathlib import Path

import pytest
import torch
from datasets import Dataset, load_from_disk
from transformers import AutoModelForCausalLM
from trl import DPOTrainer

from tests.support import oracle
from tests.support.data import pairs
from tests.support.models import lora, save_tiny_model
from tests.support.training import assert_same_steps, dpo, gradients_of, logged
from trl_coverage import CalDPOConfig, CalDPOTrainer
from trl_coverage.errors import SetupError
from trl_coverage.training.dpo.config import LOSS_TYPES

ROWS = pairs(16)
REWARDS = {"reward_columns": ["good", "bad"]}


def changed_in_memory(folder):
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.lm_head.weight.data *= 1.05
    return model


@pytest.mark.parametrize("loss_type", LOSS_TYPES)
def test_the_printed_first_loss_is_the_real_one_and_every_loss_evaluates(tiny, capsys, loss_type):
    smoothing = 0.2 if loss_type in ("exo_pair", "robust", "udpo", "aot") else 0
    trainer = dpo(tiny, ROWS[:8], loss_type=loss_type, label_smoothing=smoothing, beta=0.2, eval_dataset=ROWS[:8])
    before_training = trainer.evaluate()["eval_loss"]
    trainer.train()
    printed = capsys.readouterr().out
    assert f"Loss: {loss_type}, with beta = 0.2" in printed
    expected = float(re.search(r"Expected first loss: (\S+)", printed)[1])
    assert [before_training, *logged(trainer, "loss")] == pytest.approx([expected] * 2, abs=1e-4)


def test_start_up_gives_the_targets_and_the_share_out_of_reach(tiny, capsys):
    model = oracle.load64(tiny)
    headroom = [-oracle.log_probs(model, *oracle.encode(row["prompt"], row["chosen"])).sum() for row in ROWS]
    share = sum(nats < 25 for nats in headroom) / len(ROWS)
    assert 0 < share < 1
    dpo(tiny, ROWS, beta=0.02, max_steps=1).train()
    printed = capsys.readouterr().out
    assert "+25 nats for chosen and -25 for rejected" in printed
    assert f"Unreachable targets: {share:.0%} of 16 training probe pairs" in printed
    assert f"Expected first loss: {math.log(2) + 1250:.4f}" in printed


def test_start_up_uses_known_rewards(tiny, capsys):
    trainer = dpo(tiny, ROWS[:8], loss_type=["cal_dpo", "sft"], loss_weights=[0.5, 2], **REWARDS)
    trainer.train()
    printed = capsys.readouterr().out
    assert "Loss: 0.5 x cal_dpo + 2 x sft" in printed and "from good and bad" in printed
    assert logged(trainer, "loss") == pytest.approx([float(re.search(r"first loss: (\S+)", printed)[1])], rel=1e-5)


@pytest.mark.parametrize("precompute", [False, True])
@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ({"attention_dropout": 0.5}, {}),
        ({"attention_dropout": 0.5}, {"peft_config": lora(lora_dropout=0.5)}),
        ({"attention_dropout": 0.5}, {"peft_config": lora(), "bf16": True}),
        ({"attention_dropout": 0.5}, {"bf16": True}),
        ({"model_type": "gpt2"}, {}),
        ({"model_type": "opt", "ffn_dim": 64, "word_embed_proj_dim": 32, "layerdrop": 0.5}, {}),
    ],
    ids=["full", "lora", "lora-bf16", "bf16", "gpt2", "opt"],
)
def test_step_zero_rewards_are_zero_with_dropout_configured(architecture, options, precompute):
    model = AutoModelForCausalLM.from_pretrained(save_tiny_model("noisy", **architecture)).train()
    trainer = dpo(model, ROWS[:8], precompute_ref_log_probs=precompute, **options)
    trainer.train()
    assert logged(trainer, "rewards/chosen") + logged(trainer, "rewards/rejected") == pytest.approx([0, 0], abs=1e-6)


def test_dropout_that_cannot_be_turned_off_is_an_error():
    folder = save_tiny_model("falcon", model_type="falcon", hidden_dropout=0.5)  # read from the config at each call
    with pytest.raises(SetupError, match="dropout"):
        dpo(folder, ROWS).train()


def test_dropout_that_the_user_keeps_on_is_no_error():
    trainer = dpo(save_tiny_model("noisy", attention_dropout=0.5), ROWS[:8], disable_dropout=False)
    trainer.train()
    assert logged(trainer, "rewards/chosen") != [0]


@pytest.mark.parametrize("settings", [{}, {"drift_steps": 0}, {"loss_type": "sigmoid"}], ids=str)
def test_a_reference_that_is_not_the_starting_policy_is_an_error(tiny, settings):
    trainer = dpo(changed_in_memory(tiny), ROWS, **settings)
    with pytest.raises(SetupError, match=r"step-0 rewards are not zero.*ref_model"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_the_advised_copy_mends_it(tiny):
    model = changed_in_memory(tiny)
    trainer = dpo(model, ROWS, ref_model=copy.deepcopy(model))
    trainer.train()
    assert logged(trainer, "rewards/chosen")[0] == 0


def test_trained_biases_would_move_the_reference_and_are_refused():
    folder = save_tiny_model("biased", attention_bias=True)
    with pytest.raises(SetupError, match="reference would move"):
        dpo(folder, ROWS, peft_config=lora(bias="all"))


def test_training_again_is_not_mistaken_for_a_wrong_reference(tiny):
    trainer = dpo(tiny, ROWS)
    trainer.train()
    trainer.train()
    assert logged(trainer, "drift/chosen")[0] != 0


@pytest.mark.filterwarnings("ignore:The `'keep_end'`")
def test_precomputed_references_are_not_served_stale(tiny):
    Dataset.from_list(ROWS).save_to_disk("data")  # on disk, so that TRL caches

    def first_loss(model, max_length):
        settings = {"precompute_ref_log_probs": True, "truncation_mode": "keep_end", "max_length": max_length}
        trainer = dpo(model, load_from_disk("data"), max_steps=1, **settings)
        return trainer.train().training_loss

    for model, max_length in [(tiny, 64), (tiny, 6), (changed_in_memory(tiny), 64)]:
        assert first_loss(model, max_length) == pytest.approx(50 + math.log(2), rel=1e-5)


def test_rewards_never_reach_the_model_and_work_for_a_new_evaluation_set(tiny):
    trainer, keys = dpo(tiny, ROWS, peft_config=lora(), precompute_ref_log_probs=True, **REWARDS), set()
    backbone = trainer.model.get_base_model().model
    backbone.register_forward_pre_hook(lambda _, args, kwargs: keys.update(kwargs), with_kwargs=True)
    row = ROWS[0] | {"good": 3, "bad": 1}
    assert trainer.evaluate(Dataset.from_list([row]))["eval_loss"] == pytest.approx(200 + math.log(2))
    trainer.train()
    assert "input_ids" in keys and not keys & {"good", "bad", "target_rewards"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{key: value for key, value in ROWS[0].items() if key != "bad"}], "no column `bad`"),
        ([ROWS[0], ROWS[1] | {"good": None}], "Row 2 of the train data has None"),
        ([ROWS[0] | {"good": math.nan}], "finite"),
        ([ROWS[0] | {"good": "high"}], "finite"),
    ],
)
def test_bad_rewards_are_refused_before_the_model_loads(rows, message):
    with pytest.raises(SetupError, match=message):
        dpo("no/such-model", rows, **REWARDS)


@pytest.mark.parametrize(
    "settings",
    [
        {"ld_alpha": 0.5},
        {"use_weighting": True},
        {"f_divergence_type": "js_divergence"},
        {"label_smoothing": 0.1},
        {"label_smoothing_factor": 0.1},
        {"padding_free": True},
        {"beta": 0},
        {"beta": 0.001, "fp16": True},
        {"calibration_weight": -1},
        {"loss_type": "caldpo"},
        {"reward_columns": ["good"]},
        {"reward_columns": ["good", "bad"], "loss_type": "sigmoid"},
        {"drift_patience": 0},
        {"drift_stop": True, "drift_steps": 0},
    ],
    ids=str,
)
def test_settings_that_cannot_be_honoured_are_refused(settings):
    with pytest.raises(SetupError, match=next(iter(settings))):
        CalDPOConfig(**settings)


def test_rows_lost_to_max_length_are_counted(tiny, caplog):
    rows = [{"prompt": "a" * length, "chosen": "b", "rejected": "cccc"} for length in (2, 7, 10, 12)]
    dpo(tiny, rows, max_length=10)
    assert "2 of 4 rows are lost" in caplog.text and "1 of 4 rows reach the limit" in caplog.text
    with pytest.raises(SetupError, match="Raise `max_length`"):
        dpo(tiny, rows, max_length=2)


def test_an_empty_side_stays_finite(tiny):
    (step,) = gradients_of(dpo(tiny, [ROWS[0] | {"chosen": ""}, ROWS[1] | {"rejected": ""}]))
    assert all(torch.isfinite(gradient).all() for gradient in step.values())


def test_without_a_config_the_loss_is_cal_dpo(tiny):
    trainer = CalDPOTrainer(tiny, None, None, None, Dataset.from_list(ROWS), Dataset.from_list(ROWS))
    assert trainer.evaluate()["eval_loss"] == pytest.approx(50 + math.log(2))


def test_a_stream_trains_like_a_table(tiny):
    stream = Dataset.from_list(ROWS).to_iterable_dataset()
    runs = [gradients_of(dpo(tiny, rows, max_steps=2, **REWARDS)) for rows in (stream, ROWS)]
    assert_same_steps(*runs, tolerance=0)


class Doubling(DPOTrainer):
    def compute_loss(self, model, inputs, **kwargs):
        return 2 * super().compute_loss(model, inputs, **kwargs)


@pytest.mark.parametrize("bases", [(Doubling, CalDPOTrainer), (CalDPOTrainer, Doubling)])
def test_a_users_subclass_wraps_the_whole_loss_in_either_order(tiny, bases):
    trainer = dpo(tiny, ROWS[:8], trainer=type("Both", bases, {}))
    assert trainer.train().training_loss == pytest.approx(2 * (50 + math.log(2)))


def test_a_subclass_that_would_bypass_the_loss_is_refused(tiny):
    class OwnLoss(DPOTrainer):
        def compute_loss(self, model, inputs, **_):
            return model(inputs["input_ids"]).logits.mean()

    with pytest.raises(SetupError, match="cannot be applied"):
        dpo(tiny, ROWS, trainer=type("Both", (CalDPOTrainer, OwnLoss), {})).train()


@pytest.mark.parametrize(("loss_type", "paper"), [("cal_dpo", "2412.14516"), ("sigmoid", "2305.18290")])
def test_the_model_card_cites_the_loss(tiny, loss_type, paper):
    dpo(tiny, ROWS, loss_type=loss_type).create_model_card("name")
    assert re.findall(r"papers/([\d.]+)", Path("out/README.md").read_text()) == [paper]
