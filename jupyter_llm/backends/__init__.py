"""What a `Model` can stand on: a local worker, a remote server, or several of either."""
