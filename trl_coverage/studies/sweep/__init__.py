"""Sample over a grid of temperatures, score, choose on one split and report on another."""
