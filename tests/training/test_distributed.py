"""Real DDP, ZeRO-2, ZeRO-3 and FSDP2 on two CPU ranks must make the update that one process makes.

The ranks share prefixes, and the one process takes the padded path.
"""

import contextlib
import json
import math
import re
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from tests.support.commands import history, on_two_ranks, write_recipe
from tests.support.data import completions, pairs, write_jsonl
from tests.support.models import logits, save_trained_adapter
from tests.support.sweeps import QUESTIONS
from tests.support.training import PLAIN, relative_error
from tests.support.wandb_file import offline_runs
from trl_coverage.cli.main import main
from trl_coverage.core.start_model import start_of
from trl_coverage.sampling.saved_model import LoadingKeys, SavedModel
from trl_coverage.sampling.variants import Variant, VariedModel, find_checkpoints

pytestmark = pytest.mark.xdist_group("two_ranks")

BACKENDS = {
    "ddp": ("DistributedDataParallel", None),
    "zero2": ("DeepSpeedEngine", 2),
    "zero3": ("DeepSpeedEngine", 3),
    "fsdp2": ("FSDP", None),
}
SFT = ["truncr", "grouped"]
COMPARED = [*SFT, "cal_dpo", "adapter", "precomputed", "one_batch", "epochs"]
# In the middle of the second epoch. With momentum, since torch cannot resume a stateless optimizer under FSDP2.
SAVING_AT_THREE = {"save_strategy": "steps", "save_steps": 3, "optim_args": "momentum=0.9"}
TWO_RANKS = ["--per_device_train_batch_size", "2", "--gradient_accumulation_steps", "2"]
COMPARING = [
    *("--vary", "loss_type=truncr,truncr", "--seeds", "1", "--output_dir", "compared", "--variety", "false"),
    *(
        "--temperatures",
        "1",
        "--num_samples",
        "4",
        "--max_new_tokens",
        "1",
        "--min_precision",
        "0.01",
        "--batch_size",
        "8",
    ),
]


@pytest.fixture(scope="module")
def recipes(tiny, minilm, nli, tmp_path_factory):
    """name -> (command line, starting weights). 28 rows make three steps of eight and a short last window."""
    folder = tmp_path_factory.mktemp("recipes")
    adapter = save_trained_adapter(tiny, folder / "start")
    common = {key: value for key, value in PLAIN.items() if key != "use_cpu"} | {"model_name_or_path": tiny}
    preference = common | {
        "train_file": write_jsonl(folder / "pairs.jsonl", pairs(28)),
        "eval_file": write_jsonl(folder / "held_out.jsonl", pairs(5, seed=1)),  # uneven over two ranks
        "learning_rate": 1e-4,
        "drift_steps": 1,
    }
    continued = preference | {"model_name_or_path": adapter, "activation_checkpointing": True}

    def measured(prompts, **scoring):
        """Fewer prompts than ranks, or an odd number, and samples that end at different lengths."""
        rows = [{"prompt": f"{n}?", "references": list("abcdefghijklmnopqrstuvwxyz")} for n in range(prompts)]
        file = write_jsonl(folder / f"references{prompts}.jsonl", rows)
        sampling = {"coverage_num_samples": 16, "coverage_max_new_tokens": 6, "coverage_stop": list("0123456789 ")}
        scoring |= {"coverage_embedding_model": minilm, "coverage_meaning_model": nli, "coverage_judge_model": tiny}
        return {"coverage_eval": True, "coverage_eval_file": file, "coverage_eval_steps": 2, **sampling, **scoring}

    settings = {
        "truncr": common
        | {
            "train_file": write_jsonl(folder / "completions.jsonl", completions(28)),
            "loss_type": "truncr",
            "trunc_fraction": 0.4,
            "trunc_window": 12,
            "save_strategy": "steps",
            "save_steps": 2,
        },
        "grouped": common
        | {
            "train_file": write_jsonl(
                folder / "grouped.jsonl", [r | {"prompt": f"{n % 8}?"} for n, r in enumerate(completions(16))]
            ),
            "group_by_prompt": True,
            "loss_type": "branch_gem",
            "train_sampling_strategy": "random",
            "num_train_epochs": 2,
            "per_device_train_batch_size": 2,
            "gradient_accumulation_steps": 4,
            **SAVING_AT_THREE,
        },
        "epochs": preference
        | {
            "num_train_epochs": 2,
            "train_sampling_strategy": "random",
            "dataloader_drop_last": True,
            "drift_steps": 2,
            "train_file": write_jsonl(folder / "few.jsonl", pairs(17)),
            "seed": 1,
            **SAVING_AT_THREE,
        },
        "cal_dpo": preference | {"reward_columns": ["good", "bad"], "report_to": "wandb"},
        "one_batch": common
        | {
            "train_file": write_jsonl(folder / "batch.jsonl", pairs(4)),
            "precompute_ref_log_probs": True,
            "learning_rate": 1e-4,
            "num_train_epochs": 3,
            "drift_steps": 1,
        },
        "adapter": continued | measured(3, coverage_scoring="answers"),
        "precomputed": continued | {"precompute_ref_log_probs": True} | measured(1),
    }
    return {
        name: (
            ["sft" if name in SFT else "dpo", "--config", write_recipe(folder / f"{name}.yaml", **keys)],
            weights_in(keys["model_name_or_path"]),
        )
        for name, keys in settings.items()
    }


def weights_in(folder):
    return load_file(next(Path(folder).glob("*.safetensors")))


def update(folder, start):
    return {name: weight.double() - start[name].double() for name, weight in weights_in(folder).items()}


@pytest.fixture(scope="module")
def alone(recipes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    with contextlib.chdir(folder):
        for name, (command, _) in recipes.items():
            assert main([*command, "--output_dir", name, "--report_to", "none", "--share_prefixes", "false"]) == 0
    return folder


@pytest.fixture(scope="module", params=BACKENDS)
def together(request, recipes, tiny, tmp_path_factory):
    backend, folder = request.param, tmp_path_factory.mktemp(request.param)
    variants = [(name, name, []) for name in recipes] + [
        ("truncr", "adam", ["--optim", "adamw_torch"]),
        ("truncr", "resumed", ["--optim", "adamw_torch", "--resume_from_checkpoint", "adam/checkpoint-2"]),
        ("grouped", "grouped_resumed", ["--resume_from_checkpoint", "grouped/checkpoint-3"]),
        ("epochs", "epochs_resumed", ["--resume_from_checkpoint", "epochs/checkpoint-3"]),
        ("truncr", "diverged", ["--learning_rate", "1e38", "--save_steps", "1"]),
        ("adapter", "unmeasured", ["--coverage_eval", "false", "--save_strategy", "steps", "--save_steps", "2"]),
        ("one_batch", "own_reference", ["--ref_model_name_or_path", tiny, "--max_steps", "1"]),
        ("cal_dpo", "stopped", ["--drift_threshold", "1e9", "--drift_stop", "--report_to", "none"]),
    ]
    if backend.startswith("zero"):
        variants.append(
            (
                "precomputed",
                "bf16",
                ["--bf16", "--max_steps", "1", "--coverage_eval", "false", "--share_prefixes", "false"],
            )
        )
        variants.append(("adapter", "shared_bf16", ["--bf16", "--max_steps", "1", "--coverage_eval", "false"]))
    commands = [[*recipes[name][0], *TWO_RANKS, "--output_dir", output, *flags] for name, output, flags in variants]
    if backend != "zero2":
        questions = str(Path(write_jsonl(folder / "questions.jsonl", QUESTIONS)).resolve())
        commands.append(["compare", *recipes["truncr"][0][1:], *COMPARING, "--coverage_eval_file", questions])
    return backend, folder, on_two_ranks(backend, commands, folder)


def test_two_ranks_really_ran(together):
    backend, folder, printed = together
    wrapper, stage = BACKENDS[backend]
    for name in COMPARED:
        for rank in (0, 1):
            facts = json.loads((folder / name / f"rank{rank}.json").read_text())
            assert facts["world_size"] == 2 and facts["zero_stage"] == stage and wrapper in facts["wrapper"]
    assert "Prefix sharing is on" in printed and not re.search("Prefix sharing is (off|skipped)", printed)
    assert printed.count("has been below 1e+09") == 1, "only one rank speaks"


def test_under_fsdp_only_the_first_rank_loads_weights(together):
    if together[0] != "fsdp2":
        pytest.skip("DeepSpeed has its own way")
    for name in ("truncr", "cal_dpo", "adapter"):
        ranks = [json.loads((together[1] / name / f"rank{rank}.json").read_text()) for rank in (0, 1)]
        assert [each["loaded_weights"] for each in ranks] == [True, False]


@pytest.mark.parametrize("name", COMPARED)
def test_the_saved_update_and_the_logs_equal_those_of_one_process(together, alone, recipes, name):
    folder, start = together[1] / name, recipes[name][1]
    assert update(folder, start).keys() == start.keys()
    assert relative_error(update(folder, start), update(alone / name, start)) < 1e-3
    drift = [f"drift/{key}" for key in ("chosen", "rejected", "chosen_p10", "chosen_per_token", "calibration_error")]
    for key in ["loss", *(["nll", "coverage/kept_fraction"] if name in SFT else drift)]:
        expected = history(alone / name, key)
        assert len(expected) >= 3 and history(folder, key) == pytest.approx(expected, rel=1e-3, abs=1e-5), key


@pytest.mark.parametrize("name", ["adapter", "precomputed"])
def test_ranks_measure_the_precision_and_recall_that_one_process_does(together, alone, name):
    for key in ("eval_precision", "eval_recall", "eval_cut_off", "eval_distinct"):
        expected = history(alone / name, key)
        assert list(expected) == [0, 2, 4] and max(expected.values()) > 0
        assert history(together[1] / name, key) == pytest.approx(expected), key


def test_a_fresh_load_of_the_saved_adapter_gives_one_processs_logits(together, alone, tiny):
    loaded = [
        PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny), f / "adapter")
        for f in (together[1], alone)
    ]
    torch.testing.assert_close(*map(logits, loaded), rtol=0, atol=1e-3)
    with loaded[0].disable_adapter():
        assert not torch.allclose(logits(loaded[0]), logits(loaded[1]), atol=1e-2)


def test_all_ranks_stop_on_a_non_finite_step(together):
    assert together[2].count("Training stopped, and no checkpoint holds that step") == 2
    for path in (together[1] / "diverged").rglob("*.safetensors"):
        assert all(each.isfinite().all() for each in load_file(path).values())


def test_measuring_leaves_training_bit_identical(together):
    measured, unmeasured = (weights_in(together[1] / name) for name in ("adapter", "unmeasured"))
    assert relative_error(measured, unmeasured) == 0


def test_resuming_restores_the_window(together, recipes):
    folder, start = together[1], recipes["truncr"][1]
    assert relative_error(update(folder / "resumed", start), update(folder / "adam", start)) < 1e-5


@pytest.mark.parametrize("name", ["grouped", "epochs"])
def test_resuming_in_a_later_epoch_goes_on_with_the_same_rows(together, recipes, name):
    folder, start = together[1], recipes[name][1]
    assert relative_error(update(folder / f"{name}_resumed", start), update(folder / name, start)) < 1e-4


@pytest.mark.parametrize("name", ["adam", "unmeasured"])
def test_a_checkpoint_can_be_searched_whole_or_from_its_shards(together, name):
    backend, run = together[0], str(together[1] / name)
    (checkpoint,) = find_checkpoints(run, ["2"])
    start = SavedModel(start_of(run, None).name, LoadingKeys())

    def blended(folder):
        return logits(VariedModel(SavedModel(run, LoadingKeys()), Variant(folder, 0.5), start).load())

    whole = blended(checkpoint)
    assert not torch.allclose(whole, blended(None), atol=1e-4)
    if backend != "ddp":
        shutil.copytree(checkpoint, "shards", ignore=shutil.ignore_patterns("*.safetensors"))
        torch.testing.assert_close(blended("shards"), whole, rtol=0, atol=2e-5)


def test_a_comparison_trains_and_searches_on_both_ranks(together):
    if together[0] == "zero2":
        pytest.skip("one back end of each kind is enough")
    folder = together[1] / "compared"
    (found,) = json.loads((folder / "comparison.json").read_text())["differences"]
    assert found["own"] == found["first"] > 0 and len([*folder.glob("*/seed-*/sweep/samples.rank1.jsonl")]) == 2


def test_all_ranks_stop_on_the_alert(together):
    assert list(history(together[1] / "stopped", "loss")) == [1, 2]


def test_only_one_rank_writes_to_wandb(together):
    (run,) = offline_runs(together[1] / "wandb")
    assert run.series("train/drift/chosen") == history(together[1] / "cal_dpo", "drift/chosen")


def test_deepspeed_bf16_does_not_round_precomputed_references(together):
    """In bf16 a sum of -60 nats moves by up to 0.125, and the first loss by about 1%."""
    if not together[0].startswith("zero"):
        pytest.skip("only DeepSpeed casts the batch")
    for name in ("bf16", "shared_bf16"):
        assert history(together[1] / name, "loss")[1] == pytest.approx(50 + math.log(2), rel=1e-4)
