"""Tool calls in the syntax of the model's own template: learning it, reading it, and holding the model to it."""
