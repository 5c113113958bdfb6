# Where to start: plain NLL with LoRA on a laptop, with checkpoints for sweep_search.yaml to try.
# Command: sft. The data is a toy set; give your own with --train_file and --eval_file.
# Launch configs: cpu, single_gpu.
# Status: run on two CPU cores.
model_name_or_path: HuggingFaceTB/SmolLM2-135M
train_file: recipes/data/answers.jsonl
output_dir: runs/sft

use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0
lora_target_modules: all-linear

max_length: 256
max_steps: 40
save_strategy: steps
save_steps: 20
per_device_train_batch_size: 8
learning_rate: 5e-4
logging_steps: 5
report_to: wandb
