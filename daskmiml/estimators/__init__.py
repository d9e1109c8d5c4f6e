"""The estimators: their parameters, and what they are composed of."""
