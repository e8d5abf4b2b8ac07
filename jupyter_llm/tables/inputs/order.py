"""The order in which rows are asked: those that share a long prefix go together, so that it is computed once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...core.sequences import common_prefix
from .questions import Question

_WORTH_SHARING = 160  # characters
_HELD_CHARACTERS = 32_000_000  # rows further apart than this are not brought together
_HELD_FOR_A_ROW = 400  # besides its prompt


def by_shared_prefix(questions: Iterable[Question]) -> Iterator[Question]:
    """All other rows keep the table's order."""
    held: list[Question] = []
    characters = 0
    for question in questions:
        if not held and sum(map(len, question.cells)) < _WORTH_SHARING:
            yield question
            continue
        held.append(question)
        characters += len(question.key.prompt) + _HELD_FOR_A_ROW
        if characters > _HELD_CHARACTERS:
            yield from _grouped(held)
            held = []
            characters = 0
    yield from _grouped(held)


def _grouped(questions: list[Question]) -> Iterator[Question]:
    prompts = [question.key.prompt for question in questions]
    shared_by_all = common_prefix(min(prompts, default=""), max(prompts, default=""))
    groups: dict[str, list[Question]] = {}
    for question in questions:
        groups.setdefault(question.key.prompt[shared_by_all : shared_by_all + _WORTH_SHARING], []).append(question)
    for group in groups.values():
        yield from sorted(group, key=lambda question: question.key.prompt)
