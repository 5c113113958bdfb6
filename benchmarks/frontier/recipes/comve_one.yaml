# One explanation a prompt to train on, and three to score against. Give it `--vary`, such as loss_type=nll,gem.
train_file: data/comve/one.jsonl
coverage_eval_file: data/comve/test.jsonl
learning_rate: 1e-3
num_train_epochs: 3
save_strategy: epoch
per_device_train_batch_size: 16

temperatures: [0.55, 0.85, 1.15]
blends: [0.7, 1]
variety: false
batch_size: 512
num_samples: 6
max_new_tokens: 24
stop: ["\n"]

model_name_or_path: HuggingFaceTB/SmolLM2-135M
dtype: bfloat16
bf16: true
use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0
lora_target_modules: [v_proj, o_proj, down_proj]
save_only_model: true
eval_strategy: no
report_to: none
