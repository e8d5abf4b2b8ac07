"""Files as text, for a prompt."""
