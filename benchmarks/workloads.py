"""The work that every contender is given. A nonce opens each round's prompts, so no earlier round is cached."""

import itertools
import random
from dataclasses import dataclass, field
from pydoc_data.topics import topics

LABELS = ["positive", "negative", "neutral"]
SCHEMA = {
    "type": "object",
    "properties": {"sentiment": {"enum": LABELS}, "urgent": {"type": "boolean"}, "stars": {"enum": [1, 2, 3, 4, 5]}},
    "required": ["sentiment", "urgent", "stars"],
    "additionalProperties": False,
}
_THINGS = ["kettle", "lamp", "jacket", "printer", "backpack", "blender", "keyboard", "tent"]
_OPINIONS = [
    "works very well", "broke after a week", "arrived late", "is fine for the price",
    "looks wonderful", "smells of plastic", "is hard to clean", "was a good gift",
]  # fmt: skip
_RULES = " ".join(
    f"Rule {number}: when a review is about a {thing}, weigh how well it does its job above how it looks, "
    "and do not count delivery against it unless the customer is clearly upset."
    for number, thing in enumerate(_THINGS, 1)
)
_FUNCTION = """def summarise(orders, discount=0.0):
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        price = order["quantity"] * order["unit_price"] * (1 - discount)
        totals[order["customer"]] = totals.get(order["customer"], 0) + price
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    return [(customer, round(total, 2)) for customer, total in ranked]
"""


@dataclass(frozen=True)
class Work:
    title: str
    prompts: list[str]
    max_tokens: int
    settings: tuple[str, ...] = ()  # those worth trying besides each peer's default
    rows: bool = False  # throughput is then in prompts, not in tokens written
    constraint: dict = field(default_factory=dict)
    in_kernel: bool = False


def workloads(nonce: int) -> dict[str, Work]:
    def stories(number):
        return [
            f"{nonce}{number}: Write a very long story about a {thing}, part {part}."
            for part in (1, 2)
            for thing in _THINGS
        ]

    def reviews(number, task):
        start = f"{nonce}{number}: You label customer reviews for a shop. {_RULES} {task}\n\nReview: "
        return [f"{start}The {thing} {opinion}." for thing, opinion in itertools.product(_THINGS, _OPINIONS)]

    def questions(number):
        prose = " ".join(" ".join(topics.values()).split())
        documents = [f"{nonce}{number}{n}: {prose[5000 * n :][:900]}" for n in range(40)]
        asked = [f"Does this mention {thing}s? Say yes or no." for thing in _THINGS[:5]]
        return random.Random(nonce).sample([f"{text}\n\n{question}" for text in documents for question in asked], 200)

    one_word = "Answer with one word: positive, negative or neutral."
    as_json = "Answer in JSON with the fields sentiment, urgent and stars."
    rewrite = f"{nonce}8: Add a docstring to this function, and print the whole function.\n```python\n{_FUNCTION}```"
    return {
        "one": Work("One answer, 128 tokens, into a kernel's cell", stories(1)[:1], 128, ("1 slot",), in_kernel=True),
        "prompt": Work(
            "A 1,000-token prompt, to the first token", [f"{nonce}2: {_RULES * 3} Sum up."], 1, ("1 slot",), True
        ),
        "four": Work("4 answers at once, 64 tokens each", stories(3)[:4], 64, ("4 slots",)),
        "sixteen": Work("16 answers at once, 64 tokens each", stories(4), 64, ("16 slots",)),
        "rows": Work("64 rows sharing a 350-token instruction", reviews(5, one_word), 4, ("1 slot",), True),
        "labels": Work("The rows into three labels", reviews(6, one_word), 8, ("1 slot",), True, {"choices": LABELS}),
        "json": Work(
            "The rows into a three-field schema", reviews(7, as_json), 64, ("4 slots",), True, {"schema": SCHEMA}
        ),
        "prefixes": Work("Five questions on each of 40 documents, shuffled", questions(9), 1, ("1 slot",), True),
        "rewrite": Work("Rewriting a pasted function", [rewrite], 128, ("1 slot", "n-gram drafting")),
    }
