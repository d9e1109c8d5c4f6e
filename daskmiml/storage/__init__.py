"""Every zarr call: folders of checksummed arrays with a record written last (docs/stored-formats.md)."""
