# The walk-through's fine-tune: one answer a prompt, learnt until it is the only one.
# Command: sft. docs/tutorial.md goes through it.
# Launch configs: cpu, single_gpu.
# Status: run on two CPU cores.
model_name_or_path: HuggingFaceTB/SmolLM2-135M
train_file: recipes/tutorial/train.jsonl
output_dir: runs/tutorial

use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0
lora_target_modules: all-linear

num_train_epochs: 6
per_device_train_batch_size: 16
learning_rate: 1e-3
# The search tries these checkpoints.
save_strategy: epoch
logging_steps: 10
report_to: wandb
