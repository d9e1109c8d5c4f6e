"""How a stream learns its known labels, measures novelty, and finds new topics."""
