"""The magics, and how their lines and cells are read."""
