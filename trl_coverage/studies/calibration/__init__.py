"""Fit a temperature on one split, choose how to measure confidence on a second, and report on a third."""
