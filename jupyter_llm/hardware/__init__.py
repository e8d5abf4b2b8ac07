"""What the machine has: GPUs as the driver sees them, memory and cores."""
