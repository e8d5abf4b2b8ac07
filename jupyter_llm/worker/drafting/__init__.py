"""Guesses an answer's next tokens, as checking several in one step costs far less than a step for each."""
