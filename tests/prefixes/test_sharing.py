"""Trainers with prefix sharing give the padded path's results, or keep that path and say why."""

import copy

import pytest
import torch
from peft import LilyConfig, PromptTuningConfig
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support.data import pairs
from tests.support.models import ARCHITECTURES, QUIET, lora, make_architecture, make_model, save_tiny_model
from tests.support.sharing import ROWS, STOCK_DPO, assert_sharing_changes_nothing, sft_on, tokens_run
from tests.support.training import IS_OLDEST_TRL, assert_same_steps, dpo, gradients_of, sft
from trl_coverage import share_prefixes
from trl_coverage.compat.dpo_trainer import stock_losses
from trl_coverage.prefixes.support import obstacle_to_sharing


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_common_architectures(model_type):
    model = make_architecture(model_type)
    assert assert_sharing_changes_nothing(sft_on(model, activation_checkpointing=True)) < 0.7


@pytest.mark.parametrize(("model_type", "options"), [("llama", {}), ("gpt2", QUIET), ("gemma2", {"head_dim": 8})])
def test_eager_attention_gets_an_additive_mask(model_type, options):
    model = make_model(model_type, **options)
    model.set_attn_implementation("eager")
    assert assert_sharing_changes_nothing(sft_on(model, [row | {"prompt": "a" * 60} for row in ROWS])) < 0.5


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
@pytest.mark.parametrize(
    "settings",
    [
        {
            "activation_checkpointing": True,
            "activation_checkpointing_kwargs": {"use_reentrant": True},
            "peft_config": lora(),
        },
        {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"selective": True}},
        {"loss_type": "dft", "packing": True, "max_length": 64, "per_device_train_batch_size": 4},
        {"packing": True, "packing_strategy": "wrapped", "max_length": 16},
        {"bf16": True},
    ],
    ids=["reentrant", "selective", "packed", "wrapped", "bf16"],
)
def test_stock_sft_set_ups(model_type, settings):
    model = make_architecture(model_type)
    assert assert_sharing_changes_nothing(sft_on(model, **settings), 0.03 if "bf16" in settings else 1e-4) < 1


def test_the_language_model_of_a_vision_model_shares_on_text():
    text = make_architecture("gemma3_text").config
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gemma3", text_config=text, vision_config=vision))
    assert assert_sharing_changes_nothing(sft_on(model)) < 0.7


def test_a_tree_of_many_tiles():
    rows = [{"prompt": "ab" * 150 * (at % 2) + "?", "completion": "cdefg"[at] * 90 * (1 + at)} for at in range(5)]
    assert assert_sharing_changes_nothing(sft_on(make_model(), rows)) < 0.6


@pytest.mark.parametrize(
    "settings",
    [
        {"loss_type": stock_losses(), "label_smoothing": 0.2},
        {"ld_alpha": 0.5, "use_weighting": True, "f_divergence_type": "js_divergence"},
        {"peft_config": lora(), "activation_checkpointing": True},
        {"precompute_ref_log_probs": True},
        {"sync_ref_model": True, "ref_model_sync_steps": 1},
    ],
    ids=["every loss", "weighted", "lora", "precomputed", "moving reference"],
)
def test_stock_dpo_set_ups_over_two_epochs(tiny, settings):
    def build():
        other = {} if "peft_config" in settings else {"ref_model": AutoModelForCausalLM.from_pretrained(apart)}
        return dpo(
            tiny, pairs(12), num_train_epochs=2, learning_rate=1e-3, **STOCK_DPO, **copy.deepcopy(settings), **other
        )

    apart = save_tiny_model("apart", seed=3)  # or every log-ratio starts at zero, and rounding decides the accuracy
    if "peft_config" in settings:
        settings = settings | {"peft_config": lora(init_lora_weights=False)}
    assert assert_sharing_changes_nothing(build) < 0.6


@pytest.mark.parametrize(
    ("model_type", "options", "settings", "reason"),
    [
        ("mistral", {"sliding_window": 8}, {}, "longer than the attention window of 8"),
        (
            "mixtral",
            {"sliding_window": 8, "layer_types": ["full_attention"] * 2, "router_aux_loss_coef": 0.0},
            {},
            "window of 8",
        ),
        ("gemma3_text", {"sliding_window": 8, "head_dim": 8}, {}, "attention window"),
        ("mamba", {}, {}, "off: `mamba`"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, {}, "off: `lfm2`"),
        ("bloom", {}, {}, "off: `bloom`"),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 30}, {}, "counts its own way"),
        ("mixtral", {"num_local_experts": 4}, {}, "off: `mixtral`" if IS_OLDEST_TRL else "auxiliary loss"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, {}, "rotary"),
        ("llama", {}, {"peft_config": PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)}, "adapter"),
        ("llama", {}, {"peft_config": LilyConfig(task_type="CAUSAL_LM", r=2, target_modules=["q_proj"])}, "adapter"),
        ("llama", {}, {"neftune_noise_alpha": 5.0}, "NEFTune"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_wrong_keeps_the_stock_path_and_says_so_once(capsys, model_type, options, settings, reason):
    build = sft_on(make_model(model_type, **options), **settings)
    stock, shared = gradients_of(build()), build()
    share_prefixes(shared)
    assert_same_steps(gradients_of(shared), stock, tolerance=0)
    assert capsys.readouterr().out.count(reason) == 1


def test_a_window_that_just_holds_the_sequences_is_shared():
    rows = [{"prompt": "abcde", "completion": text} for text in ("fgh", "ijk")]  # eight inputs, and the end token
    shares = [
        assert_sharing_changes_nothing(sft_on(make_model("mistral", sliding_window=size), rows)) for size in (8, 7)
    ]
    assert shares[0] < shares[1] == 1


def test_a_back_end_without_tree_masks_keeps_the_stock_path():
    trainer = sft_on(make_model())()
    trainer.model.set_attn_implementation("flex_attention")
    assert obstacle_to_sharing(trainer.model).startswith("`flex_attention` takes no tree mask")


def test_our_trainers_share_by_default_and_send_only_supervised_positions_to_the_head(tiny, capsys):
    rows = [{"prompt": "abcd", "completion": text} for text in ("ef", "eg", "ef")]
    trainer, widths = sft(tiny, rows), []
    share_prefixes(trainer)  # a second call changes nothing
    counts = tokens_run(trainer.model)
    trainer.model.model.register_forward_hook(lambda _, __, output: widths.append(output))
    trainer.train()
    assert counts.total() == len("abcdefg") and widths[-1].last_hidden_state.size(1) == 5  # e; f, g; an end after each
    assert capsys.readouterr().out.count("Prefix sharing is on.") == 1

    preference = dpo(tiny, [{"prompt": "abcd", "chosen": "ef", "rejected": "eg"}], drift_steps=0)
    counts = tokens_run(preference.ref_model)
    preference.train()
    assert counts.total() == 2 * len("abcdefg")  # once at start-up, once in the step
    assert "skipped" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "passes"), [({}, 1), ({"sync_ref_model": True}, 3), ({"disable_dropout": False}, 3)], ids=str
)
def test_a_fixed_reference_scores_each_pair_in_one_epoch_only(tiny, settings, passes):
    trainer, calls = (
        dpo(tiny, pairs(16), num_train_epochs=3, train_sampling_strategy="random", **STOCK_DPO, **settings),
        [],
    )
    share_prefixes(trainer)
    trainer.ref_model.model.register_forward_hook(lambda *_: calls.append(1))
    trainer.train()
    assert len(calls) == 3 + 2 * passes  # the comparison makes three


def test_a_reference_changed_between_two_runs_is_not_remembered(tiny):
    trainer = dpo(tiny, pairs(8), learning_rate=0.0, eval_dataset=pairs(8), drift_steps=0)
    trainer.train()
    trainer.ref_model.lm_head.weight.data *= 2
    changed = trainer.evaluate()["eval_loss"]
    assert changed > 100 and trainer.train().training_loss == pytest.approx(changed)


def test_a_copy_of_a_shared_model_runs_its_own_weights(tiny):
    trainer = sft(tiny, ROWS)
    duplicate, batch = copy.deepcopy(trainer.model), next(iter(trainer.get_train_dataloader()))
    duplicate.lm_head.weight.data.zero_()
    assert duplicate(**batch, fused_lm_head=True).loss.item() == pytest.approx(torch.tensor(46.0).log().item())
