"""What a map on Dask stands on. Only `partitions` imports these, as Dask is optional."""
