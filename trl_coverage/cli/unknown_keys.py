"""What to say about a key that a command does not have."""

from collections.abc import Iterable

from trl_coverage.errors import did_you_mean

_RETIRED = {
    "torch_dtype": "use `dtype`",
    "warmup_ratio": "use `warmup_steps`, which reads a value below 1 as a ratio",
    "max_seq_length": "use `max_length`",
    "max_prompt_length": "use `max_length`, which limits prompt and completion together",
    "max_completion_length": "use `max_length`, which limits prompt and completion together",
    "evaluation_strategy": "use `eval_strategy`",
    "group_by_length": "use `train_sampling_strategy: group_by_length`",
    "no_cuda": "use `use_cpu`",
    "preprocessing_num_workers": "use `dataset_num_proc`",
    "dataset_mixer": "use `datasets`",
    "dataset_splits": "use `dataset_train_split` and `dataset_test_split`",
    "use_flash_attention_2": "use `attn_implementation: flash_attention_2`",
    "rpo_alpha": "add `sft` to `loss_type`, with this value in `loss_weights`",
    "logging_dir": "set TENSORBOARD_LOGGING_DIR under `env`",
    "save_safetensors": "remove it, since weights are always saved that way",
}
_ELSEWHERE = {  # as other tools call them
    "lr": "learning_rate",
    "epochs": "num_train_epochs",
    "batch_size": "per_device_train_batch_size",
    "model": "model_name_or_path",
    "output": "output_dir",
    "lora": "use_peft",
}
_ACCELERATE = (
    *("accelerate_config", "config_file", "num_processes", "num_machines", "machine_rank", "main_process_ip"),
    *("main_process_port", "mixed_precision", "distributed_type", "deepspeed_config", "compute_environment"),
    *("gpu_ids", "multi_gpu", "use_deepspeed", "use_fsdp", "zero_stage", "dynamo_backend", "downcast_bf16"),
    *("main_training_function", "same_network", "num_cpu_threads_per_process"),
)
_TORCHRUN = ("nproc_per_node", "nnodes", "node_rank", "master_addr", "master_port", "rdzv_endpoint", "rdzv_backend")


def explain(key: str, known: Iterable[str], command: str) -> str:
    job = f"-m trl_coverage {command} --config RECIPE"
    if key in _RETIRED:
        return f"`{key}` is retired: {_RETIRED[key]}."
    if key in _ACCELERATE:
        launch = f"accelerate launch --config_file accelerate_configs/multi_gpu.yaml --num_processes N {job}"
        return f"`{key}` belongs to the launcher. Run: {launch}"
    if key in _TORCHRUN:
        return f"`{key}` belongs to the launcher. Run: torchrun --{key} VALUE {job}"
    return f"`{key}` is not a key of `{command}`.{did_you_mean(_ELSEWHERE.get(key, key), known)}"
