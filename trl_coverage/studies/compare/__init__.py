"""Several finished runs, side by side in one report."""
