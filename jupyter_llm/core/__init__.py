"""What every layer shares: findings, options, the wire format and child processes."""
