"""The corpus: bags, their labels, and their store."""
