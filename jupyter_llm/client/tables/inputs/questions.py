"""Turns each row of a map into a request, and the key that its answer is stored under."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from ....backends.base import Backend, may_see
from ....core.findings import error, invalid
from ....core.options import Options
from ....core.storage import digest
from ....protocol.messages import ChatMessage, Content, TextPart, text_message, text_of
from ....protocol.requests import MAX_PROMPT_CHARACTERS, Generate, LabelDetail
from ...requests.generation import chat_for, settings_for
from ...requests.messages import as_text, check_length
from ...schemas.description import describe_fields
from ..checkpoint import StoredRow, map_signature, row_key
from .examples import Example, read_examples
from .images import ImageCell, has_pictures, holds_text, names_pictures
from .rows import Cells, Rows

_ONLY_FOR_MAPS = ("examples", "describe", "calibrate", "details", "overflow", "missing", "as_text")


@dataclass(frozen=True)
class Question:
    number: int
    cells: Cells
    prompt: str
    key: str
    repeat: int | None  # in a map that samples, how many equal prompts came before it


def prompt_digest(prompt: str) -> str:
    return digest(prompt, 32)


class Questions:
    """Making one checks the options, and does not load the model."""

    def __init__(self, backend: Backend, rows: Rows, named: Options, earlier: Mapping[str, int] | None = None) -> None:
        """`named` has been validated. `earlier` counts the prompts of the partitions before these rows, by digest."""
        self._backend, self._source, self._rows, self._earlier = backend, backend.source, rows, earlier
        asked = {name: value for name, value in named.items() if name not in _ONLY_FOR_MAPS}
        self._settings = settings_for(backend.source, {"temperature": 0.0} | asked)
        self.answer_type = self._settings.answer_type
        self.labels: list[str] = self._settings.options.choices or []
        self.truncates = named.get("overflow") == "truncate"
        self.calibrates = bool(named.get("calibrate"))
        self.samples = bool(self._settings.options.temperature)
        self.is_seeded = self._settings.options.seed is not None
        self._details = bool(named.get("details"))
        self._blank = named.get("missing") == "blank"
        self._check(is_remote=backend.path is None)
        self.findings = list(rows.template.findings)
        if not named.get("as_text"):
            self._decide_on_images()
        self.examples: list[Example] = []
        if "examples" in named:
            self.examples = read_examples(named["examples"], rows, self.answer_type, blank=self._blank)
        self._system, self._ending = self._settings.system, ""
        if named.get("describe"):
            self._describe()
        self._turns = [message for example in self.examples for message in self._as_turn(example)]
        self._examples_have_images = any(message.images for message in self._turns)
        self._empty_row = self._request((TextPart(self._ending),))

    @property
    def signature(self) -> str:
        return self._signatures[0]

    @functools.cached_property
    def _signatures(self) -> list[str]:
        """Today's and the first release's, taken together so that both are of one model."""
        identities = self._backend.identity, self._backend.file_identity
        return [map_signature(identity, self._empty_row, self.answer_type) for identity in identities]

    @functools.cached_property
    def _image_signature(self) -> str:
        """For the rows that show the model an image."""
        return digest([self.signature, self._backend.image_identity], 32)

    def _decide_on_images(self) -> None:
        """An answer from a picture's name is not one about the picture. And no text makes a file leave this machine."""
        for name, column in self._rows.named_columns.items():
            if not (has_pictures(column) or (names_pictures(column) and may_see(self._backend))):
                continue
            if not may_see(self._backend):
                summary = f"The column `{name}` holds pictures, and this model cannot see."
                fix = "Load one that can, such as `HuggingFaceTB/SmolVLM-256M-Instruct`, or name its `projector`."
            elif self._backend.addresses and holds_text(column):
                summary = f"The column `{name}` names pictures, which are not sent to a server unasked."
                fix = f"To send the files, make them paths: `df[{name!r}].map(pathlib.Path)`."
            else:
                self._rows.image_columns.add(name)
                continue
            raise error("unsupported", summary, fix=f"{fix} To send the column as text, pass `as_text=True`.")

    def _check(self, *, is_remote: bool) -> None:
        if self.calibrates and not self.labels:
            raise invalid("`calibrate` needs `choices`.", "Pass some, or leave it out.")
        if self.calibrates and self.samples:
            raise invalid("`calibrate` takes the likeliest label, so it cannot sample.", "Leave out `temperature`.")
        if self.truncates and not self._rows.template.columns:
            summary = "In a whole prompt, `overflow` cannot tell the data from the instruction."
            raise invalid(summary, "Call `map(template, df)`.")
        if is_remote and (self.calibrates or self.truncates):
            summary = "A remote model gives neither probabilities for `calibrate` nor tokens for `overflow`."
            raise error("unsupported", summary, fix="Leave it out, or load the model here.")

    @property
    def _label_detail(self) -> LabelDetail:
        if self.calibrates:
            return "every"
        return "likely" if self._details or self.samples else "winner"

    def is_answered_by(self, row: StoredRow) -> bool:
        """Whether a stored row has all that this map gives."""
        if self.calibrates:
            return bool(row.probabilities) and not row.rough
        if self._details and self.labels and self._backend.path:
            return bool(row.probabilities)
        return bool(row.finish_reason) or not self._details

    def _describe(self) -> None:
        """Labels work best last. A schema's text may be long, so it goes where it is computed once."""
        if not self.answer_type:
            raise invalid("`describe` needs `choices`, a `schema` or a `regex`.", "Pass one, or leave it out.")
        description = describe_fields(self.answer_type)
        if self.labels:
            self._ending = f"\n\n{description}"
            return
        if self._system is None:
            self._system = self._source.chat_options.get("system")
        self._system = f"{self._system}\n\n{description}" if self._system else description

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
            prompt, repeat = self._rows.template.fill(cells), None
            if self.samples:  # each copy of a prompt gets a sample of its own
                same = prompt_digest(prompt)
                repeat = repeats[same]
                repeats[same] += 1
            has_images = self._examples_have_images or any(isinstance(cell, ImageCell) for cell in cells)
            signature = self._image_signature if has_images else self.signature
            yield Question(number, cells, prompt, row_key(signature, prompt, repeat), repeat)

    def file_key(self, question: Question) -> str:
        """Where the first release would have stored it."""
        return row_key(self._signatures[1], question.prompt, question.repeat)

    def request(self, question: Question) -> Generate:
        template = self._rows.template
        if not self.truncates:
            return self._request(template.content(question.cells, self._ending), question.repeat)
        longest = MAX_PROMPT_CHARACTERS // (len(question.cells) + 1)
        cells = [cell if len(cell) <= longest else cell[:longest] for cell in question.cells]
        return self._request(template.content(cells, self._ending), question.repeat, template.spans(cells))

    def _request(
        self, content: Content, repeat: int | None = None, fields: tuple[tuple[int, int], ...] = ()
    ) -> Generate:
        options = self._settings.options
        if options.seed is not None and repeat:
            options = replace(options, seed=options.seed + repeat)
        check_length(len(text_of(content)))
        messages = [*self._turns, ChatMessage("user", content)]
        chat = replace(chat_for(self._source, messages, self._system), fields=fields)
        return Generate(chat, options, bulk=True, stream=False, label_detail=self._label_detail)
