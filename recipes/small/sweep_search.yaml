# Search the decoders, checkpoints and blends of the run that sft.yaml trains.
# Command: sweep. The data is the toy training set; give held-out prompts of your own with --eval_file.
# Launch configs: cpu, single_gpu, multi_gpu.
# Status: run on two CPU cores.
model_name_or_path: runs/sft
eval_file: recipes/data/answers.jsonl
output_dir: runs/search

search: true
# The completions are short answers, to be matched exactly. Without this key they are compared by embeddings.
scoring: answers
temperatures: [0.7, 1.0, 1.3]
num_samples: 8
max_new_tokens: 8
stop: ["\n"]
