import os

from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput

MODEL = f"openai:{os.environ['CHAT_MODEL']}"
QUESTION = "What is the capital of France?"


class Verdict(BaseModel):
    cold: bool


agent = Agent(MODEL, instructions="Answer briefly.")
first = agent.run_sync(QUESTION)
assert "Paris" in first.output
second = agent.run_sync("And of Italy?", message_history=first.all_messages())
assert second.usage.input_tokens > first.usage.input_tokens
assert second.usage.cache_read_tokens
assert "".join(agent.run_stream_sync(QUESTION).stream_text(delta=True)) == first.output

# A typed result is a required call to a tool, unless it is asked for as a format.
for output_type in (Verdict, NativeOutput(Verdict)):
    typed = Agent(MODEL, output_type=output_type)
    assert isinstance(typed.run_sync("Is ice cold?").output, Verdict)
    assert isinstance(typed.run_stream_sync("Is ice cold?").get_output(), Verdict)

switched = []


def lamp(on: bool) -> str:
    switched.append(on)
    return "done"


def lamp_first(context):
    return {"tool_choice": "auto" if switched else "required"}


result = Agent(MODEL, tools=[lamp], model_settings=lamp_first).run_sync("Switch the lamp on.")
assert switched
assert result.usage.requests == len(switched) + 1
