"""What both trainers do around their losses: rows, adapters, checkpoints and safeguards."""
