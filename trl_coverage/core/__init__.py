"""What every feature builds on: errors, limits, ranks, files that survive a kill, and intervals."""
