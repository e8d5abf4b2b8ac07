"""How a map tells the model what to answer with. `benchmarks/labels.py` measures any change to it."""

from __future__ import annotations

from typing import NamedTuple

from ...core.findings import invalid
from ...core.options import MapOptions
from ...prompts.constraints import AnswerType
from ...prompts.schemas.description import definition_lines, describe_fields

_ABOUT_NOTHING = (
    "N/A",
    "",
    "[MASK]",
    "The meeting is on Tuesday.",
    "I went there last week.",
    "This is a sentence about something.",
    "It has three parts, and they are blue.",
    "Could you tell me more?",
    "He said that the report was published in May.",
)
_ABOUT_A_LABEL = ("{}", "This is {}.", "This text is about {}.")
_MOST_ABOUT_LABELS = 24
_AS_REPLIES = {"True": "yes", "False": "no"}


class MadeUpRow(NamedTuple):
    text: str  # for every field of the template
    label: str | None


class Wording(NamedTuple):
    instruction: str = ""  # for the system message, which is computed once
    ending: str = ""  # of each row's prompt
    opening: str = ""  # of each answer, before its label
    probes: tuple[MadeUpRow, ...] = ()  # they show the model's bias among the labels
    primers: tuple[MadeUpRow, ...] = ()  # solved examples, for a model that gets the probes wrong without them

    @property
    def shows_constraint(self) -> bool:
        return bool(self.instruction or self.ending)


def wording_for(typed: AnswerType | None, named: MapOptions, *, is_remote: bool) -> Wording:
    if named.describe and not typed:
        raise invalid("`describe` needs `choices`, a `schema` or a `regex`.", "Pass one, or leave it out.")
    if named.describe is False and typed and typed.definitions:
        raise invalid("Without `describe`, the model would not see the definitions.", "Give `choices` as a list.")
    if not typed or named.describe is False or (typed.kind == "regex" and not named.describe):
        return Wording()
    if typed.kind == "choices" and named.describe:
        return Wording(ending=f"\n\n{describe_fields(typed)}")
    if typed.kind != "choices" or is_remote:  # a server's answer can be neither begun nor corrected
        return Wording(instruction=describe_fields(typed))
    labels = _in_order(typed.constraint)
    request = f"Answer with one of: {', '.join(as_written(label, labels) for label in labels)}."
    opening = "In one word:"
    if _are_a_scale(labels):
        request = f"Answer with a whole number from {labels[0]} to {labels[-1]}."
        opening = "Rating:"
    wording = Wording("\n".join([request, *definition_lines(typed, labels)]), opening=opening)
    if len(labels) < 2:
        return wording
    forms = _ABOUT_A_LABEL[: _MOST_ABOUT_LABELS // len(labels)]
    about_labels = [MadeUpRow(form.format(as_written(label, labels)), label) for form in forms for label in labels]
    wording = wording._replace(probes=(*(MadeUpRow(text, None) for text in _ABOUT_NOTHING), *about_labels))
    if named.examples is not None or not (forms and are_words(labels)):
        return wording
    return wording._replace(primers=tuple(MadeUpRow(typed.definitions.get(label, label), label) for label in labels))


def as_written(label: str, labels: list[str]) -> str:
    return _AS_REPLIES[label] if _are_booleans(labels) else label


def are_words(labels: list[str]) -> bool:
    """Whether the labels mean something by themselves, as numbers, letters and replies do not."""
    if {label.casefold() for label in labels} & {"true", "false", "yes", "no"}:
        return False
    return all(any(map(str.isalpha, label)) and len(label.encode(errors="replace")) > 1 for label in labels)


def _are_a_scale(labels: list[str]) -> bool:
    return len(labels) > 2 and any(labels == [str(first + n) for n in range(len(labels))] for first in (0, 1))


def _are_booleans(labels: list[str]) -> bool:
    return set(labels) == set(_AS_REPLIES)


def _in_order(labels: list[str]) -> list[str]:
    """An order of their own, as a small model favours whichever comes first."""
    if _are_booleans(labels):
        return list(_AS_REPLIES)
    return sorted(labels, key=lambda label: (label.isdigit() and len(label), label.casefold(), label))
