"""The estimators that rank labels."""
