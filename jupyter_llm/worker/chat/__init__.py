"""From messages to a prompt: templates, thinking and tools."""
