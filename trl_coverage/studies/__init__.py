"""The two studies, `sweep` and `calibration`, and the parts that they share."""
