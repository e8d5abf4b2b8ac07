"""Embeddings, and search among the passages of documents."""
