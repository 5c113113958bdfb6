# ComVE's right explanation against a confusing one. Each loss has the rate that did best on validation.
variants:
  dpo: {loss_type: sigmoid, learning_rate: 3e-4}
  dpo_nll: {loss_type: [sigmoid, sft], learning_rate: 1.2e-3}
  cal_dpo: {loss_type: cal_dpo, learning_rate: 1.2e-3}

train_file: data/comve_pairs/train.jsonl
eval_file: data/comve_pairs/test.jsonl
coverage_eval_file: data/comve_pairs/test_prompts.jsonl
beta: 0.1
num_train_epochs: 1
per_device_train_batch_size: 8
drift_steps: 1000
drift_num_pairs: 128

reward_model: start/comve_reward/model
min_precision: 0.85
min_p: 0.05  # the reward model would take some nonsense for an answer
temperatures: [0.7, 1, 1.3]
blends: [0.6, 1]
baseline_model: none
reshape: false
batch_size: 512
num_samples: 6
max_new_tokens: 24
stop: ["\n"]

model_name_or_path: start/comve_pairs/model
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
