"""From the rows' answers to a list or a frame."""
