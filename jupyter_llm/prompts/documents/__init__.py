"""Reads a file as the text that a model should see. Each format's library is imported when it is first needed."""
