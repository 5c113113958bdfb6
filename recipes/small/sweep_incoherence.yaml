# Find the temperature at which a chat model's text falls apart, from prompts alone.
# Command: sweep. The data is a toy set; give prompts of your own with --eval_file.
# Launch configs: cpu, single_gpu, multi_gpu.
# Status: run on two CPU cores.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
eval_file: recipes/data/open_prompts.jsonl
output_dir: runs/sweep_incoherence

temperatures: [0.3, 0.8, 1.5]
num_samples: 2
max_new_tokens: 64
variety: false
