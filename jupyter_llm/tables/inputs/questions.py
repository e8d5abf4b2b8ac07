"""Turns each row of a map into a request, and the key that its answer is stored under."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from ...backends.base import Backend
from ...core.findings import error, invalid
from ...core.options import CallOptions, MapOptions
from ...core.storage import digest
from ...prompts.generation import chat_for, settings_for
from ...prompts.messages import as_text, check_length
from ...prompts.schemas.description import describe_fields
from ...protocol.messages import ChatMessage, Content, TextPart, text_message, text_of
from ...protocol.requests import MAX_PROMPT_CHARACTERS, Generate, LabelDetail
from ...results.keys import RowForm, RowKey
from ...results.records import StoredAnswer
from .examples import Example, read_examples
from .images import ImageCell, has_pictures, holds_text, names_pictures
from .rows import Cells, Rows


@dataclass(frozen=True)
class Question:
    number: int
    cells: Cells
    key: RowKey


def prompt_digest(prompt: str) -> str:
    return digest(prompt, 32)


class Questions:
    """Making one checks the options, and does not load the model."""

    def __init__(
        self, backend: Backend, rows: Rows, named: MapOptions, earlier: Mapping[str, int] | None = None
    ) -> None:
        """`earlier` counts the prompts of the partitions before these rows, by digest."""
        self._backend = backend
        self._info = backend.info
        self._rows = rows
        self._earlier = earlier
        self._settings = settings_for(self._info.defaults, CallOptions(temperature=0.0) | named)
        self.answer_type = self._settings.answer_type
        self.labels: list[str] = self._settings.options.choices or []
        self.truncates = named.overflow == "truncate"
        self.calibrates = bool(named.calibrate)
        self.samples = bool(self._settings.options.temperature)
        self.is_seeded = self._settings.options.seed is not None
        self._details = bool(named.details)
        self._blank = named.missing == "blank"
        self._check()
        self.findings = list(rows.template.findings)
        if not named.as_text:
            self._decide_on_images()
        self.examples: list[Example] = []
        if named.examples is not None:
            self.examples = read_examples(named.examples, rows, self.answer_type, blank=self._blank)
        self._system = self._settings.system
        self._ending = ""
        description = self._description() if named.describe else ""
        if description and self.labels:  # which work best last
            self._ending = f"\n\n{description}"
        self._turns = [message for example in self.examples for message in self._as_turn(example)]
        self._examples_have_images = any(message.images for message in self._turns)
        form_digest = RowForm.digest_of(self._request((TextPart(self._ending),)), description)
        if description and not self.labels:  # a schema's may be long, so it goes where it is computed once
            system = self._info.defaults.options.system if self._system is None else self._system
            self._system = f"{system}\n\n{description}" if system else description
        constraint = self.answer_type.constraint if self.answer_type else None
        self.form = RowForm(self._request((TextPart(self._ending),)), constraint, form_digest)

    def _decide_on_images(self) -> None:
        """An answer from a picture's name is not one about the picture. And no text makes a file leave this machine."""
        for name, column in self._rows.named_columns.items():
            if not (has_pictures(column) or (names_pictures(column) and self._backend.ensure_loaded().sees)):
                continue
            if not self._backend.ensure_loaded().sees:
                summary = f"The column `{name}` holds pictures, and this model cannot see."
                fix = "Load one that can, such as `HuggingFaceTB/SmolVLM-256M-Instruct`, or name its `projector`."
            elif self._info.is_remote and holds_text(column):
                summary = f"The column `{name}` names pictures, which are not sent to a server unasked."
                fix = f"To send the files, make them paths: `df[{name!r}].map(pathlib.Path)`."
            else:
                self._rows.image_columns.add(name)
                continue
            raise error("unsupported", summary, fix=f"{fix} To send the column as text, pass `as_text=True`.")

    def _check(self) -> None:
        if self.calibrates and not self.labels:
            raise invalid("`calibrate` needs `choices`.", "Pass some, or leave it out.")
        if self.calibrates and self.samples:
            raise invalid("`calibrate` takes the likeliest label, so it cannot sample.", "Leave out `temperature`.")
        if self.truncates and not self._rows.template.columns:
            summary = "In a whole prompt, `overflow` cannot tell the data from the instruction."
            raise invalid(summary, "Call `map(template, df)`.")
        if self._info.is_remote and (self.calibrates or self.truncates):
            summary = "A remote model gives neither probabilities for `calibrate` nor tokens for `overflow`."
            raise error("unsupported", summary, fix="Leave it out, or load the model here.")

    @property
    def _label_detail(self) -> LabelDetail:
        if self.calibrates:
            return "every"
        return "likely" if self._details or self.samples else "winner"

    def is_answered_by(self, row: StoredAnswer) -> bool:
        """Whether a stored row has all that this map gives."""
        if self.calibrates:
            return bool(row.probabilities) and not row.rough
        if self._details and self.labels and not self._info.is_remote:
            return bool(row.probabilities)
        return bool(row.finish_reason) or not self._details

    def _description(self) -> str:
        if not self.answer_type:
            raise invalid("`describe` needs `choices`, a `schema` or a `regex`.", "Pass one, or leave it out.")
        return describe_fields(self.answer_type)

    def _as_turn(self, example: Example) -> list[ChatMessage]:
        question = example.template.content(example.cells, self._ending)
        return [ChatMessage("user", question), text_message("assistant", as_text(example.answer))]

    def __iter__(self) -> Iterator[Question | None]:
        """None for a row that lacks input."""
        repeats = Counter[str](self._earlier)
        for number, cells in enumerate(self._rows.cells(blank=self._blank)):
            if cells is None:
                yield None
                continue
            prompt = self._rows.template.fill(cells)
            repeat = None
            if self.samples:  # each copy of a prompt gets a sample of its own
                same = prompt_digest(prompt)
                repeat = repeats[same]
                repeats[same] += 1
            has_images = self._examples_have_images or any(isinstance(cell, ImageCell) for cell in cells)
            yield Question(number, cells, RowKey(self.form, prompt, repeat, has_images))

    def request(self, question: Question) -> Generate:
        template = self._rows.template
        if not self.truncates:
            return self._request(template.content(question.cells, self._ending), question.key.repeat)
        longest = MAX_PROMPT_CHARACTERS // (len(question.cells) + 1)
        cells = [cell if len(cell) <= longest else cell[:longest] for cell in question.cells]
        return self._request(template.content(cells, self._ending), question.key.repeat, template.spans(cells))

    def _request(
        self, content: Content, repeat: int | None = None, fields: tuple[tuple[int, int], ...] = ()
    ) -> Generate:
        options = self._settings.options
        if options.seed is not None and repeat:
            options = replace(options, seed=options.seed + repeat)
        check_length(len(text_of(content)))
        messages = [*self._turns, ChatMessage("user", content)]
        chat = replace(chat_for(self._info.defaults, messages, self._system), fields=fields)
        return Generate(chat, options, bulk=True, stream=False, label_detail=self._label_detail)
