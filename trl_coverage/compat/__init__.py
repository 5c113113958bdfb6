"""Every private upstream name that we use, and every attribute that we swap. tests/compat holds each to account."""
