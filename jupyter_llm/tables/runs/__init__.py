"""The ways to answer a table's rows: by chat, by embeddings, or by both."""
