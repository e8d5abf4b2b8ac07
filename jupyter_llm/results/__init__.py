"""Many requests, and what is kept of them: keys, records, one store, and `run_batch`."""
