"""What a `Model` can stand on: a local worker, or a remote server."""
