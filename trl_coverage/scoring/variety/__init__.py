"""Variety without references: which samples are usable answers, and how many meanings those have."""
