"""From the text of a log to its records, their facts, and what those amount to."""
