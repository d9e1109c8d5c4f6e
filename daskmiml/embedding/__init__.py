"""The Dask stages of landmark bag embeddings, and of the ridge heads on them."""
