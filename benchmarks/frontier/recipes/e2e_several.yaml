# Six descriptions a restaurant.
variants:
  nll: {}
  branch_gem: {loss_type: branch_gem, branch_beta: 0.5}

train_file: data/e2e/several.jsonl
coverage_eval_file: data/e2e/test.jsonl
learning_rate: 1e-3
num_train_epochs: 1
save_strategy: steps
save_steps: 0.5
per_device_train_batch_size: 12
group_by_prompt: true
temperatures: [0.45, 0.75, 1.05]
blends: [0.7, 1]
variety: false
batch_size: 512
num_samples: 6
max_new_tokens: 48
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
