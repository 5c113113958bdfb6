"""Thin subclasses of TRL's trainers, and what watches them."""
