"""Finds each row's partner in another column, or its duplicate in its own."""
