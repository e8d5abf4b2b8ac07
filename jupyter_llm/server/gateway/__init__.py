"""`jupyter llm serve`: OpenAI's and Ollama's APIs over this user's workers."""
