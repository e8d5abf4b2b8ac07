import os

import dspy
import pytest

address = {"api_base": os.environ["OPENAI_BASE_URL"], "api_key": os.environ["OPENAI_API_KEY"]}
name = f"openai/{os.environ['CHAT_MODEL']}"
lm = dspy.LM(name, **address)
dspy.configure(lm=lm)

(answer,) = lm("What is the capital of France?")
assert "Paris" in answer
assert isinstance(dspy.Predict("question -> answer: bool")(question="Is ice cold?").answer, bool)
assert all(call["usage"]["total_tokens"] for call in lm.history)

with pytest.raises(dspy.ContextWindowExceededError):
    lm("word " * 9000)
