import asyncio
import os

from agents import Agent, ModelSettings, Runner, function_tool
from pydantic import BaseModel

MODEL = os.environ["CHAT_MODEL"]
switched = []


class Verdict(BaseModel):
    cold: bool


@function_tool
def lamp(on: bool) -> str:
    switched.append(on)
    return "done"


async def main():
    agent = Agent("geographer", instructions="Answer briefly.", model=MODEL)
    first = await Runner.run(agent, "What is the capital of France?")
    assert "Paris" in first.final_output

    second = Runner.run_streamed(agent, [*first.to_input_list(), {"role": "user", "content": "And of Italy?"}])
    events = [event.data async for event in second.stream_events() if event.type == "raw_response_event"]
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == second.final_output
    assert second.context_wrapper.usage.input_tokens > first.context_wrapper.usage.input_tokens

    typed = await Runner.run(Agent("judge", model=MODEL, output_type=Verdict), "Is ice cold?")
    assert isinstance(typed.final_output, Verdict)

    required = ModelSettings(tool_choice="required")  # for the first turn only
    butler = Agent("butler", model=MODEL, tools=[lamp], model_settings=required)
    result = await Runner.run(butler, "Switch the lamp on.")
    assert switched
    assert [item.type for item in result.new_items[:2]] == ["tool_call_item", "tool_call_output_item"]

    desk = Agent("desk", model=MODEL, handoffs=[agent], model_settings=required)
    assert (await Runner.run(desk, "What is the capital of France?")).last_agent is agent


asyncio.run(main())
