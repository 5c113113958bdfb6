"""`CoverageSFTTrainer` and its config."""
