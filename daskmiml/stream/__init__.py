"""MuPND: label a stream, and discover the labels that it lacks."""
