"""The machine's devices, and the engine build that drives them."""
