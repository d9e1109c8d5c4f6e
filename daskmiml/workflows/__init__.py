"""Whole jobs: evaluating, ranking into a file, following a stream of files, reports, and loading."""
