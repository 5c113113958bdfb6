"""Runs side by side: the report, and the verdict of `compare`."""
