# The walk-through's sweep: how much variety the fine-tune lost. Add --search true for the cure.
# Command: sweep. docs/tutorial.md goes through it.
# Launch configs: cpu, single_gpu, multi_gpu.
# Status: run on two CPU cores.
model_name_or_path: runs/tutorial
eval_file: recipes/tutorial/held_out.jsonl
output_dir: runs/tutorial_sweep

# The references are short answers, to be matched exactly. Without this key they are compared by embeddings.
scoring: answers
temperatures: [0.7, 1.0, 1.3, 1.6, 2.0]
num_samples: 16
max_new_tokens: 6
stop: ["\n"]
report_to: wandb
