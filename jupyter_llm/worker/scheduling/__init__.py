"""Choosing each batch, and the loop that runs them."""
