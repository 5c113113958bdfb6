"""The best temperature for a budget of k samples."""
