"""From raw documents to passages, terms and vectors."""
