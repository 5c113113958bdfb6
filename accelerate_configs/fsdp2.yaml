# FSDP2: weights, gradients and optimizer state sharded by PyTorch.
# Set the number of GPUs with --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_machines: 1
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  # The trainer saves a final model only from a full state dict.
  fsdp_state_dict_type: FULL_STATE_DICT
  # Only the first rank reads the weights.
  fsdp_cpu_ram_efficient_loading: true
  fsdp_offload_params: false
