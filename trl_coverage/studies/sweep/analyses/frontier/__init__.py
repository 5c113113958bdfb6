"""Precision against recall over the temperatures, and the one to recommend."""
