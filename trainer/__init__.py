"""Data, losses, training, baselines, evaluation and reports."""
