"""From what a caller passed to a typed request, and the events that come back."""
