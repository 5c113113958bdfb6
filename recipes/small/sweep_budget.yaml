# Which temperature for k attempts: pass@k of a small model on arithmetic.
# Command: sweep. The data is a toy set; give questions of your own with --eval_file.
# Launch configs: cpu, single_gpu, multi_gpu.
# Status: run on two CPU cores.
model_name_or_path: HuggingFaceTB/SmolLM2-135M
eval_file: recipes/data/sums.jsonl
output_dir: runs/sweep_budget

verifier: exact_match
temperatures: [0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4]
num_samples: 32
max_new_tokens: 4
stop: ["\n"]
turn: true
