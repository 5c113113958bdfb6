"""Samples that were made elsewhere, as the source of a sweep."""
