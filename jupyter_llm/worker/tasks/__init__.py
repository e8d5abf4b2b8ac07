"""Each kind of request, as the loop advances it."""
