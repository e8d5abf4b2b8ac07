"""Answers and embeddings that a checkpoint keeps, so that they are computed once."""
