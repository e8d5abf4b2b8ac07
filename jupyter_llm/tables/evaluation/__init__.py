"""`evaluate`: how often a prompt gives the right label."""
