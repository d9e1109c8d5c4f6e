"""NumPy and Numba on plain arrays: no Dask, no zarr."""
