"""How a family of models marks its thinking, and its answer.

Many templates never render thinking, so unlike the syntax of calls this cannot be learnt from their output.
"""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Style:
    opening: str
    closing: str
    gap: str = ""  # what the model was trained to put between the closing and its answer
    # In some families a turn is a series of messages, each of which is thinking, text or a call.
    next_message: str = ""  # what starts each one
    lead: str = ""  # what makes one text
    text_end: str = ""
    header_end: str = ""  # of a header that may say more than `opening` or `lead` does
    turn_end: str = ""  # what comes after the last one, if it does not end the answer by itself

    @property
    def markers(self) -> list[str]:
        every = (self.opening, self.closing, self.next_message, self.lead, self.text_end, self.turn_end)
        return [marker.strip() for marker in every if marker]


HARMONY = Style(
    "<|channel|>analysis<|message|>",
    "<|end|>",
    next_message="<|start|>assistant",
    lead="<|channel|>final<|message|>",
    text_end="<|end|>",
    header_end="<|message|>",
)
# By something that the template contains.
_FAMILIES = {
    "<|channel|>analysis": HARMONY,
    "to=self": Style(  # Muse
        " to=self<|message|>",
        "<|eom|>",
        next_message="<|start|>assistant",
        lead=" to=user<|message|>",
        text_end="<|eom|>",
        header_end="<|message|>",
    ),
    "<|begin|>assistant": Style(  # Solar
        "<|think|>", "<|end|>", next_message="<|begin|>assistant", lead="<|content|>", text_end="<|end|>"
    ),
    "<|content_thinking|>": Style(  # Inkling
        "<|content_thinking|>",
        "<|end_message|>",
        next_message="<|message_model|>",
        lead="<|content_text|>",
        text_end="<|end_message|>",
    ),
    "<|end_of_msg|>": Style(  # Kimi K3
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|>",
        lead="<|open|>response<|sep|>",
        text_end="<|close|>response<|sep|>",
        turn_end="<|close|>message<|sep|>",
    ),
    "<|START_TEXT|>": Style("<|START_THINKING|>", "<|END_THINKING|>", lead="<|START_TEXT|>", text_end="<|END_TEXT|>"),
    "<|START_THINKING|>": Style(
        "<|START_THINKING|>", "<|END_THINKING|>", lead="<|START_RESPONSE|>", text_end="<|END_RESPONSE|>"
    ),
    "[BEGIN FINAL RESPONSE]": Style(  # Apriel
        "Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "\n", text_end="[END FINAL RESPONSE]"
    ),
    "<|inner_prefix|>": Style("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    "<|channel>thought": Style("<|channel>thought", "<channel|>"),  # Gemma 4
    "[THINK]": Style("[THINK]", "[/THINK]"),  # Mistral
}
# `<think>`, `<seed:think>`, `<think:opensource>` and their like.
_TAG = re.compile(r"</?((?:\w+[:|])?(?:think|thinking|thought|reasoning)(?::\w+)?)>")


def style_of(template: str, sample: str = "") -> Style | None:
    """A template's style. `sample` is a rendered answer with thinking, as some build their markers from parts."""
    for sign, style in _FAMILIES.items():
        if sign in template or sign in sample:
            return style
    tag = _TAG.search(sample) or _TAG.search(template)
    if not tag:
        return None
    return Style(f"<{tag[1]}>", f"</{tag[1]}>", "\n\n" if tag[1] == "think" else "")
