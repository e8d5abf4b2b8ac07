"""From facts to findings: attempts, incidents, and what caused what."""
