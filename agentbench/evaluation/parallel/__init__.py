"""Running work on local processes, on any `concurrent.futures.Executor`, or on a Dask cluster."""
