# One answer a question to train on, and the survey's clusters to score against.
variants:
  nll: {}
  own_samples:
    train_file: screen/protoqa_one/samples/train.jsonl
    loss_type: branch_gem
    group_by_prompt: true
    per_device_train_batch_size: 32
    num_train_epochs: 2

train_file: data/protoqa/one.jsonl
coverage_eval_file: data/protoqa/test.jsonl
learning_rate: 1e-3
num_train_epochs: 3
save_strategy: epoch
per_device_train_batch_size: 16

temperatures: [0.55, 0.85, 1.15]
blends: [0.7, 1]
variety: false
batch_size: 512
num_samples: 16
max_new_tokens: 5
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
