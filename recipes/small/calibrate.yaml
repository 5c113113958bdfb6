# Fit the temperature at which a small chat model's confidence in its answers can be trusted.
# Command: calibrate. The data is 80 toy questions; give a thousand or more of your own with --eval_file.
# Launch configs: cpu, single_gpu, multi_gpu.
# Status: run on two CPU cores.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
eval_file: recipes/data/capitals.jsonl
output_dir: runs/capitals

# A few answered examples teach the model to answer briefly.
num_shots: 4
max_new_tokens: 12

# A third of the cost of the default NLI model, which suits a laptop.
nli_model: cross-encoder/nli-deberta-v3-xsmall
# The 20 validation questions cannot promise much less.
max_error_rate: 0.4
