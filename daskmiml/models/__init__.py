"""What all estimators share: the scikit-learn contract, and saving."""
