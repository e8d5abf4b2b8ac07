"""Lesson 3."""

from .feedback import as_whole_number, call, exercise, require, shown

_CHAT = [
    {"role": "user", "content": "My dog is called Biscuit."},
    {"role": "assistant", "content": "What a good name for a dog."},
    {"role": "user", "content": "He is four years old."},
    {"role": "assistant", "content": "Then he is fully grown."},
    {"role": "user", "content": "How far should he walk each day?"},
]


@exercise
def overhead(answer, model):
    count = as_whole_number(answer)
    whole = len(model.tokenize([{"role": "user", "content": "Good morning"}]))
    own = len(model.tokenize("Good morning"))
    require(count != whole, "That is the whole prompt. Take away the tokens of the message itself.")
    require(count != own, "That is the message alone. How many tokens are around it?")
    require(
        count == whole - own,
        f"{count} is too {'many' if count > whole - own else 'few'}. "
        "Tokenize the message once inside a list of messages and once as plain text, and compare the lengths.",
    )
    return f"The template adds {count} tokens to a message of {own}."


@exercise
def false_memory(messages, model):
    shape = 'Each message is a dictionary such as {"role": "user", "content": "Hello"}.'
    require(isinstance(messages, list), f"This needs a list of messages. {shape}")
    for message in messages:
        is_message = isinstance(message, dict) and isinstance(message.get("content"), str) and "role" in message
        require(is_message, f"{shown(message)} is not a message. {shape}")
    roles = [message["role"] for message in messages]
    require(roles == ["user", "assistant", "user"], "Write three messages, with the roles user, assistant and user.")
    first, invented, last = (message["content"].lower() for message in messages)
    require(first.strip() and last.strip(), "Give the user something to say in both messages.")
    require("pickle" not in first + last, "Only the assistant's message may hold the name.")
    require("pickle" in invented, "The model can only repeat what is in the prompt. Have the assistant say Pickle.")
    reply = model.chat(messages, temperature=0, max_tokens=30).text
    require("pickle" in reply.lower(), f"The model said {shown(reply)}. Ask plainly what the cat is called.")
    return f"The model said {shown(reply)}, as it cannot tell your invention from its own words."


@exercise
def forget(function, model):
    for fitting, start in [(2, 2), (0, 0), (4, 4), (1, 2), (3, 4)]:  # some limits have room for half a turn
        expected = _CHAT[start:]
        limit = len(model.tokenize(_CHAT[fitting:]))
        result = call(function, _CHAT, limit, returns=list)
        case = f"Of five messages, you kept {len(result)} for a limit of {limit} tokens."
        require(result and result == _CHAT[-len(result) :], f"{case} Keep the newest ones, unchanged and in order.")
        require(result[0]["role"] == "user", f"{case} Drop a question and its answer together.")
        require(len(result) <= len(expected), f"{case} They do not fit yet. Remember the template's own tokens.")
        require(result == expected, f"{case} More would fit. A prompt of exactly the limit is fine.")
    return "This is why a long chat loses its beginning."
