"""Judging scores: metrics, folds, probabilities and thresholds."""
