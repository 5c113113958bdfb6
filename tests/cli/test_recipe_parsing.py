"""Recipes and flags: types, precedence, and failing early in plain words."""

import os
from pathlib import Path
from typing import get_type_hints

import pytest
from transformers import PreTrainedModel
from trl import ModelConfig

from tests.support.commands import write_recipe
from tests.support.data import as_chat, completions, write_jsonl
from tests.support.models import save_tiny_model, save_trained_adapter
from trl_coverage import CalibrationConfig, SweepConfig
from trl_coverage.cli import dpo, sft
from trl_coverage.cli.main import main
from trl_coverage.cli.recipe import parse_recipe
from trl_coverage.cli.training import read_training_recipe
from trl_coverage.cli.training_data import FileArguments


def parse(text, *flags, job=dpo.JOB):
    write_jsonl("rows.jsonl", completions(2))
    Path("recipe.yaml").write_bytes(f"\ufeffmodel_name_or_path: m\r\ntrain_file: rows.jsonl\r\n{text}".encode())
    recipe = read_training_recipe(job, ["--config=recipe.yaml", *flags])
    assert recipe.problems == []
    return recipe


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("learning_rate: 5e-7", 5e-7),
        ("loss_weights: [1e-1, 2]", [0.1, 2.0]),
        ("model_init_kwargs: {min_lr: 1e-6, name: abc}", {"min_lr": 1e-6, "name": "abc"}),
        ("max_steps: 1e3", 1000),
        ("eval_strategy: no", "no"),
        ("run_name: 007", "007"),
        ("output_dir: 2020-01-01", "2020-01-01"),
        ("loss_type: cal_ipo", ["cal_ipo"]),
        ("report_to: [wandb]", ["wandb"]),
        ("report_to: none", "none"),
        ("max_length: null", None),
        ("center_rewards: No", False),
        ("resume_from_checkpoint: true", True),
        ("pad_to_multiple_of: 8", 8),
    ],
)
def test_values_take_their_fields_type(text, expected):
    value = parse(text)[text.split(":")[0]]
    assert value == expected and repr(value) == repr(expected)


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("gradient_accumulation_steps: 4", "--gradient_accumulation_steps 1", 1),
        ("center_rewards: false", "--center-rewards", True),
        ("center_rewards: true", "--no_center_rewards", False),
        ("max_length: 5", "--max_length none", None),
        ("loss_type: hinge", "--loss_type cal_dpo sft", ["cal_dpo", "sft"]),
        ("beta: 1", "--beta=1e-2", 0.01),
        ("bf16: false", "--bf16", True),
        ("resume_from_checkpoint: a", "--resume_from_checkpoint", True),
        ("coverage_stop: a", r"--coverage_stop \n b\n", ["\n", "b\n"]),
        ("run_name: a", "--run_name a\\n", "a\\n"),
    ],
)
def test_a_flag_beats_the_file_even_at_the_default(text, flags, expected):
    assert parse(text, *flags.split())[text.split(":")[0]] == expected


@pytest.mark.parametrize("kind", [sft.JOB.config, dpo.JOB.config, ModelConfig, SweepConfig, CalibrationConfig])
def test_scientific_notation_is_a_float_in_every_float_field(kind):
    names = [name for name, hint in get_type_hints(kind).items() if "float" in str(hint) and "dict" not in str(hint)]
    Path("recipe.yaml").write_text("".join(f"{name}: 5e-7\n" for name in names))
    values = parse_recipe("any", [kind], ["--config", "recipe.yaml"]).values
    assert names and [name for name in names if values.get(name) not in (5e-7, [5e-7])] == []


def test_a_flag_replaces_the_recipes_source_of_data():
    assert parse("", "--dataset_name", "someone/data")["train_file"] is None
    Path("hub.yaml").write_text("model_name_or_path: m\ndataset_name: someone/data\ndataset_config: main")
    recipe = read_training_recipe(sft.JOB, ["--config", "hub.yaml", "--train_file", "rows.jsonl"])
    assert (recipe.problems, recipe["dataset_name"], recipe["dataset_config"]) == ([], None, None)


def test_env_is_set_as_typed():
    parse("env:\n  SOME_ID: 007\n  SOME_SWITCH: off")
    assert (os.environ["SOME_ID"], os.environ["SOME_SWITCH"]) == ("007", "off")


@pytest.mark.parametrize("job", [sft.JOB, dpo.JOB], ids=["sft", "dpo"])
def test_on_the_cpu_it_runs_in_float32_unless_told_otherwise(job):
    args = parse("use_cpu: true", job=job).build(job.config)
    assert (args.device.type, args.bf16, args.activation_checkpointing) == ("cpu", False, False)
    assert parse("use_cpu: true\nbf16: true", job=job).build(job.config).bf16


@pytest.fixture
def failure(tiny, capsys, monkeypatch):
    """Runs a recipe that must fail before any weights load, and returns the message."""

    def run(*flags, command="sft", **keys):
        good = {"model_name_or_path": tiny, "train_file": write_jsonl("rows.jsonl", completions(4))}
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(PreTrainedModel, "from_pretrained", lambda *_, **__: pytest.fail("the model was loaded"))
            assert main([command, "--config", write_recipe("recipe.yaml", **good | keys), *flags]) == 2
        return capsys.readouterr().err

    return run


def test_all_bad_keys_are_reported_at_once_and_then_all_bad_values(failure):
    retired = {"torch_dtype": "bfloat16", "warmup_ratio": 0.1, "max_seq_length": 5}
    message = failure(
        "--nproc_per_node", "2", "--learning", "1", "--lr", "1", **retired, lerning_rate=1, num_processes=2
    )
    message += failure("--seed", "x", max_steps=2.5, loss_type="truncR", pr_gamma=7)
    for expected in [
        "8 problems",
        "`torch_dtype` is retired: use `dtype`",
        "`warmup_ratio` is retired: use `warmup_steps`",
        "`max_seq_length` is retired: use `max_length`",
        "`lerning_rate` is not a key of `sft`. Did you mean `learning_rate`?",
        "`lr` is not a key of `sft`. Did you mean `learning_rate`?",
        "`learning` is not a key",
        "`num_processes` belongs to the launcher. Run: accelerate launch",
        "torchrun --nproc_per_node",
        "4 problems",
        "`max_steps` must be a whole number; got '2.5'",
        "`seed` must be a whole number",
        "got 'truncR'. Did you mean `truncr`?",
        "`pr_gamma` must be in (0, 1]",
    ]:
        assert expected in message


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"model_name_or_path": None}, "`model_name_or_path` is required"),
        ({"model_name_or_path": "./missing"}, "The model ./missing cannot be loaded"),
        ({"train_file": None}, "Set exactly one of"),
        ({"dataset_name": "some/data"}, "got train_file and dataset_name"),
        ({"train_file": None, "dataset_name": "no/such-data"}, "cannot be loaded"),
        ({"train_file": "gone.jsonl"}, "there is no file gone.jsonl"),
        ({"completion_column": "completon"}, "Did you mean `completion`"),
        ({"dataset_config": "x"}, "`dataset_config` needs `dataset_name`"),
        ({"eval_strategy": "steps"}, "Evaluation needs held-out data"),
        ({"eval_strategy": "often"}, "must be one of no, steps, epoch"),
        ({"dtype": "half"}, "must be one of"),
        ({"packing": "maybe"}, "true or false"),
        ({"model_init_kwargs": "dtype=float32"}, "`model_init_kwargs` must be a mapping"),
        ({"learning_rate": None}, "must be a number; got nothing"),
        ({"per_device_train_batch_size": 0}, "at least 1"),
        ({"lora_r": 8}, "`lora_r` needs `use_peft: true`"),
        ({"load_in_4bit": True}, "`load_in_4bit` needs `use_peft: true`"),
        ({"report_to": "wanb"}, "Did you mean `wandb`"),
        ({"deepspeed": "gone.json"}, "there is no file gone.json"),
        ({"chat_template_path": "gone.jinja"}, "there is no file gone.jinja"),
        ({"assistant_only_loss": True}, "needs conversational data"),
        ({"resume_from_checkpoint": "absent"}, "not a complete checkpoint"),
        ({"load_best_model_at_end": True}, "save and eval strategy"),
        ({"datasets": [{"paht": "x"}]}, "a mapping with keys among path"),
        ({"metric_for_best_model": "eval_recall"}, "needs `coverage_eval: true`"),
        ({"lr_scheduler_type": "cosine_with_min_lr"}, "`lr_scheduler_kwargs`"),
        ({"dataloader_drop_last": True}, "leaves nothing of 4 rows"),
        ({"beta": 0.1}, "`beta` is not a key of `sft`"),
        ({"command": "dpo"}, "need prompt + chosen + rejected"),
        ({"command": "dpo", "reward_columns": ["up", "down"]}, "no column `up`"),
        ({"command": "dpo", "ld_alpha": 0.5}, "`ld_alpha` does not apply"),
    ],
    ids=str,
)
def test_a_bad_recipe_fails_before_the_model_loads(failure, keys, expected):
    assert expected in failure(**keys)


@pytest.mark.parametrize("key", ["model_init_kwargs", "accelerator_config", "eval_file"])
def test_malformed_json_is_refused_by_its_key_and_not_repeated(failure, key):
    message = failure(f"--{key}", "{token: s3cret}")
    assert f"`{key}` is not valid JSON" in message and "s3cret" not in message


def test_chat_data_needs_a_chat_template(failure):
    chats = write_jsonl("chat.jsonl", map(as_chat, completions(2)))
    assert "no chat template" in failure(model_name_or_path=save_tiny_model("base", None), train_file=chats)


def test_overwriting_never_deletes_a_model_that_the_run_needs(failure):
    base = save_tiny_model("base")
    for keys in (
        {"model_name_or_path": save_trained_adapter(base, "adapter")},
        {"command": "dpo", "ref_model_name_or_path": base},
    ):
        assert "a model that this run needs" in failure(output_dir=base, overwrite_output_dir=True, **keys)


def test_a_reference_must_share_the_vocabulary(failure):
    other = save_tiny_model("other")
    Path(other, "tokenizer.json").write_text(Path(other, "tokenizer.json").read_text().replace('"z"', '"Z"'))
    assert "another vocabulary" in failure(command="dpo", ref_model_name_or_path=other)


def test_an_adapter_cannot_change_rank_or_become_a_full_model(failure, tiny):
    adapter = save_trained_adapter(tiny, "adapter")
    assert "has r=4" in failure(model_name_or_path=adapter, lora_r=16)
    assert "Remove `use_peft: false`" in failure(model_name_or_path=adapter, use_peft=False)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "cannot be read"),
        (b"", "must be a mapping"),
        (b"a: [1", "not valid YAML"),
        (b"seed: 1\nseed: 2", "sets `seed` more than once"),
        (b"run_name: \xe9", "not UTF-8"),
    ],
)
def test_an_unreadable_recipe_is_explained(capsys, content, expected):
    if content is not None:
        Path("recipe.yaml").write_bytes(content)
    assert main(["sft", "--config", "recipe.yaml"]) == 2
    assert expected in capsys.readouterr().err


def test_a_flag_for_files_takes_one_several_or_a_mapping():
    flags = ["--train_file", "a.jsonl", "--eval_file", '{"b": "b.jsonl"}', "--coverage_eval_file", "c.jsonl", "d.jsonl"]
    assert parse_recipe("sft", [FileArguments], flags).values == {
        "train_file": "a.jsonl",
        "eval_file": {"b": "b.jsonl"},
        "coverage_eval_file": ["c.jsonl", "d.jsonl"],
    }
