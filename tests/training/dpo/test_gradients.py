"""`CalDPOTrainer`'s gradients against float64 and against stock TRL."""

import pytest
from transformers import AutoModelForCausalLM
from trl import DPOConfig, DPOTrainer

from tests.support.data import as_chat
from tests.support.models import lora, save_tiny_model
from tests.support.preferences import REWARDS, ROWS, float64_run
from tests.support.training import IS_OLDEST_TRL, assert_same_steps, dpo, gradients_of, logged
from trl_coverage import CalDPOConfig

MIXED = {
    "loss_type": ["ipo", "sft"],
    "ld_alpha": 0.5,
    "use_weighting": not IS_OLDEST_TRL,
}  # its own trainer fails there
STOCK = {"trainer": DPOTrainer, "config": DPOConfig}


@pytest.mark.parametrize(
    "settings",
    [
        {"loss_type": ["cal_dpo"]},
        {"loss_type": ["cal_ipo"], "calibration_weight": 0.5},
        {"loss_type": ["cal_slic"], "calibration_weight": 0.01},
        {"loss_type": ["cal_dpo"], "calibration_weight": 0},
        {"loss_type": ["sigmoid", "cal_dpo", "cal_slic"], "loss_weights": [20, 0.3, 0.1]},
        {"loss_type": ["cal_dpo"], **REWARDS},
        {"loss_type": ["cal_dpo"], **REWARDS, "center_rewards": False},
        {"loss_type": ["cal_dpo"], **REWARDS, "precompute_ref_log_probs": True},
        {"loss_type": ["cal_dpo"], **REWARDS, "remove_unused_columns": False},
    ],
    ids=str,
)
def test_gradients_equal_float64(tiny, settings):
    trainer, expected = dpo(tiny, ROWS, beta=0.3, **settings), float64_run(tiny, beta=0.3, **settings)
    assert_same_steps(gradients_of(trainer), expected)
    assert logged(trainer, "loss") == pytest.approx([step["loss"] for step in expected], rel=1e-4)


@pytest.mark.parametrize(("batch", "accumulation"), [(4, 2), (2, 4), (1, 8)])
def test_accumulation_does_not_change_the_gradient_even_with_a_short_last_batch(tiny, batch, accumulation):
    trainer = dpo(tiny, ROWS, per_device_train_batch_size=batch, gradient_accumulation_steps=accumulation)
    assert_same_steps(gradients_of(trainer), float64_run(tiny, loss_type=["cal_dpo"], beta=0.1))


@pytest.mark.parametrize("precompute", [False, True])
def test_a_separate_reference(tiny, precompute):
    other = save_tiny_model("other", seed=5)
    trainer = dpo(
        tiny, ROWS, ref_model=AutoModelForCausalLM.from_pretrained(other), precompute_ref_log_probs=precompute
    )
    assert_same_steps(gradients_of(trainer), float64_run(tiny, loss_type=["cal_dpo"], beta=0.1, reference=other))


@pytest.mark.parametrize(
    "options",
    [{}, {"lora": True}, {"lora": True, "bf16": True, "activation_checkpointing": True}, {"sync_ref_model": True}],
    ids=str,
)
def test_at_beta_one_cal_dpo_is_trls_sigmoid_plus_sppo_hard(tiny, options):
    def build(**extra):
        settings = {key: value for key, value in options.items() if key != "lora"}
        adapter = lora() if "lora" in options else None
        rows = list(map(as_chat, ROWS))
        return dpo(tiny, rows, beta=1.0, peft_config=adapter, ref_model_sync_steps=1, **settings, **extra)

    ours, stock = build(share_prefixes="bf16" not in options), build(loss_type=["sigmoid", "sppo_hard"], **STOCK)
    assert ours.train_dataset.to_dict() == stock.train_dataset.to_dict()
    assert_same_steps(gradients_of(ours), gradients_of(stock), tolerance=1e-2 if "bf16" in options else 1e-4)
    if "bf16" not in options:
        for key in stock.state.log_history[0].keys() - {"step", "epoch"}:
            assert logged(ours, key) == pytest.approx(logged(stock, key), rel=1e-3, abs=1e-5), key


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        (CalDPOConfig, {"loss_type": "sigmoid"}),
        (DPOConfig, {"loss_type": "hinge"}),  # its default, `sigmoid`, would mean Cal-DPO
        (CalDPOConfig, MIXED),
        (DPOConfig, MIXED),
    ],
)
def test_stock_losses_equal_stock_trl_and_without_sharing_exactly(tiny, settings, config):
    sizes = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    sharing, tolerance = ({"share_prefixes": False}, 0) if config is CalDPOConfig else ({}, 1e-5)
    ours = dpo(tiny, ROWS, config=config, **settings, **sizes, **sharing)
    stock = dpo(tiny, ROWS, **settings, **sizes, **STOCK)
    assert_same_steps(gradients_of(ours), gradients_of(stock), tolerance)
    assert logged(ours, "loss") == pytest.approx(logged(stock, "loss"), rel=tolerance, abs=0)


def test_a_mixture_of_experts_keeps_its_auxiliary_loss():
    folder = save_tiny_model("moe", model_type="mixtral", num_local_experts=4, router_aux_loss_coef=1.0)
    ours, stock = dpo(folder, ROWS, beta=1.0), dpo(folder, ROWS, beta=1.0, loss_type=["sigmoid", "sppo_hard"], **STOCK)
    assert_same_steps(gradients_of(ours), gradients_of(stock))
    assert logged(ours, "aux_loss")
