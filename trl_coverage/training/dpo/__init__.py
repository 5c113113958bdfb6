"""`CalDPOTrainer` and its config."""
