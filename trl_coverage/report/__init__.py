"""Sections, and their way to the terminal, a page and W&B. It knows no study."""
