"""Building a turn: messages, media, documents, schemas and tools."""
