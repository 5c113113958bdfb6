# One description a restaurant to train on, and six or more to score against.
variants:
  nll: {}
  gem: {loss_type: gem, gem_beta: 0.7}

train_file: data/e2e/one.jsonl
coverage_eval_file: data/e2e/test.jsonl
learning_rate: 1e-3
num_train_epochs: 3
save_strategy: epoch
per_device_train_batch_size: 16

temperatures: [0.3, 0.55, 0.8]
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
