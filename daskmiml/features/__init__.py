"""Label-free maps from instances or bags to rows of numbers."""
