"""From the chosen candidate to its result: posterior, model averaging, calibration and verdict."""
