"""Measuring models: cross-validation and comparisons."""
