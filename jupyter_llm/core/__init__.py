"""What every layer shares: findings, options, units, storage and child processes."""
