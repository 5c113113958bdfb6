"""Looking beyond the temperature: decoders, checkpoints and blends. See docs/explanation/search.md."""
