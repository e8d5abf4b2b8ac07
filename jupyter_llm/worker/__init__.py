"""What runs in child processes. Nothing else imports this package, or the engine."""
