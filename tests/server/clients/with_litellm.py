import os

import litellm
import pytest

address = {"api_base": os.environ["OPENAI_BASE_URL"], "api_key": os.environ["OPENAI_API_KEY"]}
model, question, too_long = os.environ["CHAT_MODEL"], "What is the capital of France?", "word " * 9000

for provider in ("openai", "hosted_vllm"):
    reply = litellm.completion(f"{provider}/{model}", [{"role": "user", "content": question}], **address)
    assert "Paris" in reply.choices[0].message.content
    for stream in (False, True):
        with pytest.raises(litellm.ContextWindowExceededError):
            list(
                litellm.completion(
                    f"{provider}/{model}", [{"role": "user", "content": too_long}], stream=stream, **address
                )
            )

assert "Paris" in litellm.responses(question, f"openai/{model}", **address).output_text
with pytest.raises(litellm.ContextWindowExceededError):
    litellm.responses(too_long, f"openai/{model}", **address)
with pytest.raises(litellm.ContextWindowExceededError):
    litellm.embedding(f"openai/{os.environ['EMBEDDING_MODEL']}", [too_long], **address)
