# lambda-PR at full size: fine-tune all of a 1.7B model on human-written stories.
# Command: sft. This loss has shown no gain on real data: see docs/how-to/sft.md.
# Launch configs: multi_gpu, zero1, zero2, zero3, fsdp2. Eight GPUs give 128 sequences a step.
# Status: not run. The tests run its settings on a tiny model.
model_name_or_path: HuggingFaceTB/SmolLM2-1.7B
dataset_name: euclaise/writingprompts
dataset_test_split: validation
completion_column: story
output_dir: runs/stories_lambda_pr

loss_type: lambda_pr
pr_lambda: 0.9
pr_gamma: 0.01
nll_warmup_steps: 200

max_length: 2048
num_train_epochs: 1
per_device_train_batch_size: 4
gradient_accumulation_steps: 4
learning_rate: 2e-5
lr_scheduler_type: cosine
warmup_steps: 0.03
eval_strategy: steps
eval_steps: 500
save_total_limit: 2
report_to: wandb
