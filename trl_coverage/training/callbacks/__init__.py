"""Callbacks that work on our trainers and on stock ones."""
