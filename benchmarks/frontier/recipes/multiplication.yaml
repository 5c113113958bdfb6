# The demo's made-up task, in which two thirds of the right answers are 5% of the training rows.
variants:
  nll: {learning_rate: 3e-3}
  truncr: {loss_type: truncr, trunc_fraction: 0.75, trunc_window: 1024}
  c_div: {loss_type: c_div, c_div_alpha: 2, max_token_weight: null}
  gem: {loss_type: gem, gem_beta: 0.3}
  nll_without_duplicates: {train_file: start/multiplication/distinct.jsonl}

model_name_or_path: start/multiplication/run
train_file: start/multiplication/train.jsonl
coverage_eval_file: start/multiplication/references.jsonl
learning_rate: 1e-3
max_steps: 300
per_device_train_batch_size: 256
save_strategy: no
report_to: none

search: false
temperatures: [0.15, 0.3, 0.45, 0.7, 1, 1.3, 1.6]
min_precision: 0.95
num_samples: 1000
max_new_tokens: 4
batch_size: 2000
variety: false
