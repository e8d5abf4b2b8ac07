"""A few reviews, written and labelled by a model for these tests."""

import pandas as pd

TEMPLATE = "Is this review positive or negative? {{text}}"
LABELS = ["positive", "negative"]
EXAMPLES = pd.DataFrame(
    {
        "text": ["The food was great.", "The service was awful.", "I loved this place.", "I will not be back."],
        "answer": ["positive", "negative", "positive", "negative"],
    }
)
_GOOD = ["Delicious soup.", "A lovely evening.", "Best pizza in town!", "Friendly staff.", "Perfect.", "So fresh."]
_BAD = ["Cold soup.", "We waited two hours.", "Far too salty.", "Rude staff.", "Never again.", "Dirty tables."]
REVIEWS = pd.DataFrame({"text": _GOOD + _BAD, "label": ["positive"] * 6 + ["negative"] * 6})
