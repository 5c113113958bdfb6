# A positive film review against a negative one that differs in a few words. The rate did best on validation for all three.
variants:
  dpo: {loss_type: sigmoid}
  dpo_nll: {loss_type: [sigmoid, sft]}
  cal_dpo: {loss_type: cal_dpo}

train_file: data/imdb_pairs/train.jsonl
eval_file: data/imdb_pairs/test.jsonl
coverage_eval_file: data/imdb_pairs/test_prompts.jsonl
beta: 0.1
learning_rate: 1.2e-3
num_train_epochs: 1
per_device_train_batch_size: 4
drift_steps: 1000
drift_num_pairs: 40

reward_model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
min_p: 0.05
temperatures: [0.7, 1, 1.3]
reshape: false
num_samples: 6
max_new_tokens: 24
stop: ["\n"]

model_name_or_path: start/imdb_pairs/model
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
