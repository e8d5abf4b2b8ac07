"""Turns each row of a map into a request, and the key that its answer is stored under."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ...backends.base import Backend
from ...core.findings import error, invalid
from ...core.options import CallOptions, MapOptions
from ...core.schemas import has_quotation
from ...core.storage import digest
from ...prompts.generation import chat_for, settings_for, with_instruction
from ...prompts.messages import as_text, check_length
from ...protocol.messages import ChatMessage, Content, TextPart, text_message, text_of
from ...protocol.requests import MAX_PROMPT_CHARACTERS, Generate, LabelDetail
from ...results.keys import RowForm, RowKey
from ...results.records import StoredAnswer
from ...results.store import checkpoint_for
from .examples import Example, read_examples
from .images import ImageCell, has_pictures, holds_text, names_pictures
from .rows import Cells, Rows
from .wording import as_written, wording_for


@dataclass(frozen=True)
class Question:
    number: int
    cells: Cells
    key: RowKey


def prompt_digest(prompt: str) -> str:
    return digest(prompt, 32)


class Partition(NamedTuple):
    """What a part of a table must know of the whole."""

    earlier: Mapping[str, int]  # how often each prompt came in the parts before it, by digest
    draw: int  # Dask may compute a part again, and that must not count as another sampling


class Tuning(NamedTuple):
    """What made-up rows showed of one model with one prompt."""

    bias: tuple[float, ...]
    is_primed: bool


UNTUNED = Tuning((), is_primed=False)


class Questions:
    """Making one checks the options, and does not load the model."""

    def __init__(self, backend: Backend, rows: Rows, named: MapOptions, partition: Partition | None = None) -> None:
        self.checkpoint = checkpoint_for(backend, named)
        self.backend = backend
        self._info = backend.info
        self.rows = rows
        self.named = named
        self.partition = partition
        self._settings = settings_for(self._info.defaults, CallOptions(temperature=0.0) | named)
        self.answer_type = self._settings.answer_type
        self.labels: list[str] = self._settings.options.choices or []
        self.truncates = named.overflow == "truncate"
        self.calibrates = bool(named.calibrate)
        self.samples = bool(self._settings.options.temperature)
        self.is_seeded = self._settings.options.seed is not None
        self._details = bool(named.details)
        self._blank = named.missing == "blank"
        self._quotes = has_quotation(self._settings.options.schema)
        self._check()
        self.findings = list(rows.template.findings)
        if not named.as_text:
            self._decide_on_images()
        self.examples: list[Example] = []
        if named.examples is not None:
            self.examples = read_examples(named.examples, rows, self.answer_type, blank=self._blank)
        self.wording = wording_for(self.answer_type, named, is_remote=self._info.is_remote)
        self._turns = [message for example in self.examples for message in self._as_turn(example)]
        primers = [
            Example([text] * (len(rows.template.parts) - 1), rows.template, str(label))
            for text, label in self.wording.primers
        ]
        self._primers = [message for example in primers for message in self._as_turn(example)]
        self._examples_have_images = any(message.images for message in self._turns)
        self._system = named.system
        form_digest = RowForm.digest_of(self._empty_row(), self._description())
        self._system = with_instruction(self._info.defaults, named.system, self.wording.instruction)
        constraint = self.answer_type.constraint if self.answer_type else None
        self.form = RowForm(self._empty_row(), constraint, form_digest)

    def _empty_row(self) -> Generate:
        return self._request((TextPart(self.wording.ending),), UNTUNED)

    def _description(self) -> list[object]:
        """All that shapes an answer, and is not in the messages that the user gave."""
        shaping: list[object] = [self.wording]
        if self.wording.probes or self._quotes:  # these tell the template from the row
            shaping.append(self.rows.template.parts)
        return shaping

    def _decide_on_images(self) -> None:
        """An answer from a picture's name is not one about the picture. And no text makes a file leave this machine."""
        for name, column in self.rows.named_columns.items():
            if not (has_pictures(column) or (names_pictures(column) and self.backend.ensure_loaded().sees)):
                continue
            if not self.backend.ensure_loaded().sees:
                summary = f"The column `{name}` holds pictures, and this model cannot see."
                fix = "Load one that can, such as `HuggingFaceTB/SmolVLM-256M-Instruct`, or name its `projector`."
            elif self._info.is_remote and holds_text(column):
                summary = f"The column `{name}` names pictures, which are not sent to a server unasked."
                fix = f"To send the files, make them paths: `df[{name!r}].map(pathlib.Path)`."
            else:
                self.rows.image_columns.add(name)
                continue
            raise error("unsupported", summary, fix=f"{fix} To send the column as text, pass `as_text=True`.")

    def _check(self) -> None:
        if self.named.agreement is not None and self.named.helper is None:
            raise invalid("`agreement` needs a `helper`.", "Name one, or leave it out.")
        if self.calibrates and not self.labels:
            raise invalid("`calibrate` needs `choices`.", "Pass some, or leave it out.")
        if self.calibrates and self.samples:
            raise invalid("`calibrate` takes the likeliest label, so it cannot sample.", "Leave out `temperature`.")
        if self.truncates and not (self.rows.template.columns or self.backend.status().embeds):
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

    def _as_turn(self, example: Example) -> list[ChatMessage]:
        question = example.template.content(example.cells, self.wording.ending)
        answer = as_text(example.answer)
        if self.wording.opening:
            answer = f"{self.wording.opening} {as_written(answer, self.labels)}"
        return [ChatMessage("user", question), text_message("assistant", answer)]

    def __iter__(self) -> Iterator[Question | None]:
        """None for a row that lacks input."""
        repeats = Counter[str](self.partition.earlier if self.partition else None)
        for number, cells in enumerate(self.rows.cells(blank=self._blank)):
            if cells is None:
                yield None
                continue
            prompt = self.rows.template.fill(cells)
            repeat = None
            if self.samples:  # each copy of a prompt gets a sample of its own
                same = prompt_digest(prompt)
                repeat = repeats[same]
                repeats[same] += 1
            has_images = self._examples_have_images or any(isinstance(cell, ImageCell) for cell in cells)
            yield Question(number, cells, RowKey(self.form, prompt, repeat, has_images))

    def request(self, question: Question, tuning: Tuning) -> Generate:
        template = self.rows.template
        cells = question.cells
        fields: tuple[tuple[int, int], ...] = ()
        if self.truncates:
            longest = MAX_PROMPT_CHARACTERS // (len(cells) + 1)
            cells = [cell if len(cell) <= longest else cell[:longest] for cell in cells]
            fields = template.spans(cells)
        request = self._request(template.content(cells, self.wording.ending), tuning, question.key.repeat, fields)
        if self._quotes:
            return replace(request, quotable=tuple(str(cell) for cell in cells if not isinstance(cell, ImageCell)))
        return request

    def probe(self, text: str, *, is_primed: bool) -> Generate:
        """The request of a row that has this text in every field."""
        request = self._request(
            (TextPart(self.rows.template.filled_with(text) + self.wording.ending),), Tuning((), is_primed)
        )
        return replace(request, label_detail="likely")

    def _request(
        self, content: Content, tuning: Tuning, repeat: int | None = None, fields: tuple[tuple[int, int], ...] = ()
    ) -> Generate:
        options = self._settings.options
        if options.seed is not None and repeat:
            options = replace(options, seed=options.seed + repeat)
        check_length(len(text_of(content)))
        messages = [*(self._primers if tuning.is_primed else self._turns), ChatMessage("user", content)]
        chat = replace(chat_for(self._info.defaults, messages, self._system), fields=fields)
        detail = self._label_detail
        return Generate(
            chat,
            options,
            bulk=True,
            stream=False,
            label_detail=detail,
            label_opening=self.wording.opening,
            label_bias=tuning.bias,
        )
