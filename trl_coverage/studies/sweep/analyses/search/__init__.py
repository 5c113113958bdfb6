"""Looking beyond the temperature: decoders, checkpoints and blends. See docs/cures.md."""
