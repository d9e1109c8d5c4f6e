"""The Dask stages of Markov-MIML: neighbours, links between bags, and the walk."""
