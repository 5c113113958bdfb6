"""Where a model's text starts to fall apart."""
