"""Safetensors checkpoints to GGUF, without PyTorch."""
