"""Looking inside a model: tokens, probabilities and comparisons."""
