"""Lesson 4."""

from numbers import Real

from .feedback import as_number, call, exercise, near, require, require_size, rule_out

_MIB = 2**20


@exercise
def cache_size(answer):
    size, expected = as_number(answer), 32 * 8 * 128 * 2 * 2 * 8192 / _MIB
    slips = {
        expected / 2: "That is half. Did you count both keys and values, and two bytes for each number?",
        expected / 4: "That is a quarter. Count both keys and values, and two bytes for each number.",
        expected * _MIB: "That is the size in bytes. Divide by 2**20 to get MiB.",
        expected * 1024: "That is the size in KiB. Divide by 1,024 once more.",
        expected / 1024: "That is the size in GiB. The question asks for MiB.",
        expected * _MIB / 1e6: "You divided by a million. A MiB is 2**20 bytes, which is a little more.",
        expected / 8192: "That is for one token. There are 8,192.",
    }
    rule_out(size, slips)
    require_size(size, expected, "Follow `per_token` above, with this model's numbers.")
    return "That is a whole GiB, on top of the weights."


@exercise
def make_prompt(function, model, passage):
    for number, question in enumerate(["Who counted the ships?", "When were they counted?"]):
        prompt = call(function, question, returns=str)
        require(question in prompt, "The prompt must hold the question that your function is given.")
        require(passage.strip() in prompt, "The prompt must hold the whole of `passage`.")
        require("answer briefly" in prompt.lower(), 'The prompt must hold the instruction "Answer briefly."')
        usage = model.chat(prompt, max_tokens=1, exact=number == 0).usage
    result = f"For a second question, {usage.cached_tokens} of {usage.prompt_tokens} tokens came from the cache."
    require(
        prompt.index(question) > max(prompt.index(passage.strip()), prompt.lower().index("answer briefly")),
        f"{result} All that follows the question is computed again. Where could the question go?",
    )
    return f"{result} What never changes goes first."


@exercise
def longest_context(function):
    for memory, weights, layers, kv_heads, head_size in [(8192, 4500, 32, 8, 128), (500, 137, 30, 3, 64)]:
        result = call(function, memory, weights, layers, kv_heads, head_size, returns=Real)
        per_token = layers * kv_heads * head_size * 2 * 2
        expected = (memory - weights) * _MIB // per_token
        case = f"For {memory:,} MiB of memory and {weights:,} MiB of weights, you returned {result:,}."
        require(not near(result, memory * _MIB / per_token), f"{case} The weights need their room first.")
        require(not near(result, 2 * expected), f"{case} Count keys and values, and two bytes for each number.")
        require(near(result, expected), f"{case} Turn the free MiB into bytes, and divide by one token's bytes.")
        require(result == expected, f"{case} Nearly: only whole tokens count, so round down, as `//` does.")
    result = call(function, 4096, 4500, 32, 8, 128, returns=Real)
    require(result == 0, f"When the weights alone do not fit, you returned {result:,}. Return 0 then.")
    return "On an 8 GiB card, the model of exercise 1 with 4,500 MiB of weights has room for about 29,500 tokens."
