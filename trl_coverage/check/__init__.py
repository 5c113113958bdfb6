"""`trl-coverage check`: whether this machine gives the right numbers, and how fast. It downloads nothing."""
