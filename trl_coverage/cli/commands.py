"""What each command is for, and how its help introduces it."""

from typing import NamedTuple


class Command(NamedTuple):
    purpose: str
    example: str
    main_keys: tuple[str, ...] = ()  # of a command that takes a recipe: those of ours that its short help explains
    stock_classes: tuple[str, ...] = ()  # of TRL, whose fields are keys too


_OF_TRAINING = ("ScriptArguments", "ModelConfig", "DatasetMixtureConfig")
USUAL_STOCK_KEYS = (
    *("model_name_or_path", "output_dir", "use_peft", "learning_rate", "num_train_epochs", "max_steps", "max_length"),
    *("per_device_train_batch_size", "test_split_size", "save_steps", "report_to", "resume_from_checkpoint"),
)
COMMANDS = {
    "sweep": Command(
        "See whether a model lost variety, choose its temperature, or search for a cure",
        "--model_name_or_path runs/sft --eval_file held_out.jsonl --output_dir runs/sweep",
        (
            *("model_name_or_path", "eval_file", "output_dir", "search", "min_precision", "temperatures"),
            *("num_samples", "num_prompts", "max_new_tokens", "stop", "verifier", "variety", "report_to"),
        ),
    ),
    "export": Command(
        "Write a sweep's recommended model, or a run's own, merged and ready to serve", "runs/cure --output_dir cured"
    ),
    "sft": Command(
        "Fine-tune on prompts and answers, with plain NLL or a loss that favours recall",
        "--config recipes/small/sft.yaml --train_file rows.jsonl --output_dir runs/sft",
        (
            *("train_file", "eval_file", "prompt_column", "completion_column", "loss_type", "coverage_eval"),
            *("coverage_eval_steps", "overwrite_output_dir"),
        ),
        ("SFTConfig", *_OF_TRAINING),
    ),
    "dpo": Command(
        "Train on preferences with Cal-DPO, and watch for reward drift",
        "--config recipes/small/cal_dpo.yaml --train_file pairs.jsonl --test_split_size 0.1",
        (
            *("train_file", "eval_file", "loss_type", "beta", "drift_steps", "drift_stop", "coverage_eval"),
            *("ref_model_name_or_path", "overwrite_output_dir"),
        ),
        ("DPOConfig", *_OF_TRAINING),
    ),
    "compare": Command(
        "Train a recipe's variants over several seeds, and say which is better",
        "--config recipes/small/sft.yaml --eval_file held_out.jsonl --vary loss_type=nll,gem",
    ),
    "calibrate": Command(
        "Fit the temperature at which a model's confidence in its answers can be trusted",
        "--model_name_or_path my_model --eval_file questions.jsonl --num_shots 4",
        (
            *("model_name_or_path", "eval_file", "output_dir", "max_error_rate", "num_shots", "num_samples"),
            *("num_prompts", "group_column", "grader", "nli_model", "report_to"),
        ),
    ),
    "report": Command(
        "Compare sweeps, calibrations and training runs, in the terminal and as a page", "runs/sweep_a runs/sweep_b"
    ),
    "demo": Command("Train, sweep and compare three losses on a made-up task, with no download", ""),
    "check": Command("Check a GPU's gradients, samples and speed, with no download", ""),
    "recipes": Command("List the bundled recipes and launch configs, or copy them out", "--copy ."),
}
