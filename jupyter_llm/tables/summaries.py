"""Summarises more text than the context holds: its parts side by side, then their summaries, until one is left."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..backends.base import Backend
from ..core.findings import Finding, LLMError, error, invalid
from ..core.frames import is_frame, is_missing
from ..core.options import CallOptions, MapOptions, SummaryOptions
from ..prompts.documents.folders import names_a_file, paths_in, read_all
from ..prompts.splitting import split
from ..results.batch import Stage, run_stages
from ..results.counts import estimate_tokens
from ..results.embedding import texts_of
from ..results.passages import PassageCutter
from ..results.store import Store, checkpoint_for
from .inputs.questions import Questions
from .inputs.rows import Rows
from .outputs.columns import make_column
from .runs.chat import ChatMap

_LONGEST_PART = 2000  # tokens. A small model passes over the middle of more
_LONGEST_SUMMARY = 1024
_SHRINKS_BY = 5  # at the least, at each step
_FOR_THE_TEMPLATE = 150
_LEAST_PART = 100
_ASSUMED_CONTEXT = 4096  # of a server that does not say
# Asked to summarise a part, a small model copies its start until it is cut, and the rest is lost.
_OF_A_PART = "What is the text above about? Answer in at most three short sentences that cover all of its topics."
_OF_THE_WHOLE = "Summarize the text above."
_OF_SUMMARIES = "Above are notes on the parts of one text, in order. Write one short summary that covers all of them."


class Summaries:
    """One for each of several texts. All of them take each step together."""

    def __init__(self, backend: Backend, named: SummaryOptions) -> None:
        self._backend = backend
        self._named = named
        self._cutter = PassageCutter(backend, Store(backend, checkpoint_for(backend, named)), None)
        status = backend.ensure_loaded()
        if status.embeds:
            raise error("unsupported", "An embedding model cannot summarise.", fix="Load a chat model.")
        context = status.context or _ASSUMED_CONTEXT
        self._longest = named.max_tokens or min(_LONGEST_SUMMARY, context // 4)
        system = named.system or backend.info.defaults.options.system
        instructions = sum(estimate_tokens([named.instruction or "", system or ""]))
        room = context - self._longest - instructions - _FOR_THE_TEMPLATE
        self._cutter.tokens = min(_LONGEST_PART, room, context // 2)
        if self._cutter.tokens < _LEAST_PART:
            summary = (
                f"A context of {context:,} tokens leaves no room for the text beside the instruction and a summary."
            )
            raise error("context-overflow", summary, fix="Load the model with a larger `ctx`, or lower `max_tokens`.")
        self.findings: list[Finding] = []
        self._finished: dict[int, str] = {}

    def of(self, texts: list[str]) -> list[str | None]:
        """None for an empty text."""
        run_stages(self._steps({number: text for number, text in enumerate(texts) if text.strip()}))
        return [self._finished.get(number) for number in range(len(texts))]

    def _steps(self, texts: dict[int, str]) -> Iterator[Stage]:
        step = 0
        while texts:
            step += 1
            parts = {number: self._parts(text) for number, text in texts.items()}
            self._cutter.save()
            whole = {number: texts[number] for number, cut in parts.items() if len(cut) <= 1}
            pieces = [(number, part) for number, cut in parts.items() if number not in whole for part in cut]
            last = self._map(
                whole.values(), _OF_THE_WHOLE if step == 1 else _OF_SUMMARIES, self._longest, f"Step {step}"
            )
            partial = self._map(
                (part for _, part in pieces), _OF_A_PART, self._cutter.tokens // _SHRINKS_BY, f"Step {step}"
            )
            yield [partial.batch, last.batch]
            self._finished |= dict(zip(whole, self._answers(last, is_last=True), strict=True))
            notes: dict[int, list[str]] = {}
            for (number, _), answer in zip(pieces, self._answers(partial, is_last=False), strict=True):
                notes.setdefault(number, []).append(answer)
            shorter = {number: "\n\n".join(each) for number, each in notes.items()}
            if any(len(text) >= len(texts[number]) for number, text in shorter.items()):
                raise error(
                    "answer-incomplete",
                    "The model's summaries are no shorter than their texts.",
                    fix="Use a larger model.",
                )
            texts = shorter

    def _parts(self, text: str) -> list[str]:
        if self._backend.info.is_remote:
            return [text[start:end] for start, end in split(text, estimate_tokens, self._cutter.tokens, 0)]
        return [text[start:end] for start, end in self._cutter.spans(text)]

    def _map(self, texts: Iterable[str], task: str, max_tokens: int, name: str) -> ChatMap:
        instruction = self._named.instruction
        if instruction and task == _OF_A_PART:
            task += f" Keep all that is needed for this later task: {instruction}"
        elif instruction:
            task += f" {instruction}"
        options = replace(MapOptions() | (CallOptions() | self._named), max_tokens=max_tokens)
        run = ChatMap(Questions(self._backend, Rows([f"{text}\n\n{task}" for text in texts]), options))
        run.report.name = name
        return run

    def _answers(self, run: ChatMap, *, is_last: bool) -> list[str]:
        """A part that failed is an error, as the summary would then be of less than the whole."""
        for found in run.report.row_findings:
            if found.first.severity == "error":
                raise LLMError(replace(found.first, summary=f"A part could not be summarised: {found.first.summary}"))
            if is_last:
                self.findings.append(found.first)
            elif found.first.id == "max-tokens-reached":
                summary = f"The notes on {found.rows:,} of {run.report.total:,} parts ran too long, and were cut."
                self.findings.append(
                    replace(found.first, summary=summary, fix="A larger model keeps to the length better.")
                )
        self.findings += run.report.notices
        return [answer.text.strip() for answer in run.answers if answer]


def summarize(backend: Backend, source: Any, named: SummaryOptions) -> tuple[Any, list[Finding]]:
    """A summary, or a column of them for a grouped column."""
    findings: list[Finding] = []
    kind = type(source)
    if not kind.__name__.endswith("GroupBy"):
        text = _text_of(source, named.encoding, findings)
        if not text.strip():
            raise invalid("There is no text to summarise.", "Check the text, files or column.")
        summaries = Summaries(backend, named)
        return summaries.of([text])[0], findings + summaries.findings
    summaries = Summaries(backend, named)
    library = kind.__module__.partition(".")[0]
    if library == "polars":
        return _by_polars_groups(source, summaries), summaries.findings
    if library != "pandas" or kind.__name__ != "SeriesGroupBy":
        raise invalid("`summarize` takes one grouped column of pandas.", 'Give `df.groupby("key")["text"]`.')
    texts = source.agg(_joined)
    result = make_column(library, texts.name, summaries.of(texts.fillna("").tolist()), {str})
    result.index = texts.index
    return result, summaries.findings


def _by_polars_groups(grouped: Any, summaries: Summaries) -> Any:
    polars = importlib.import_module("polars")
    keys = grouped.agg().columns
    table = grouped.agg(polars.all()).sort(keys)
    if table.width != len(keys) + 1:
        raise invalid("`summarize` takes one grouped column.", 'Give `df.select("key", "text").group_by("key")`.')
    column = table.to_series(-1)
    return table.with_columns(make_column("polars", column.name, summaries.of(list(map(_joined, column))), {str}))


def _text_of(source: Any, encoding: str | None, findings: list[Finding]) -> str:
    if isinstance(source, str) and not names_a_file(source) and not os.path.isdir(source[:1000]):
        return source
    if isinstance(source, Iterator | tuple | set):
        source = list(source)
    paths = paths_in(source)
    if paths is not None:
        return "\n\n".join(
            f"File {file.name}:\n{document.text}" for file, document in read_all(paths, encoding, findings)
        )
    if isinstance(source, Mapping):
        return "\n\n".join(f"{name}:\n{text}" for name, text in zip(source, texts_of(source.values()), strict=True))
    if not isinstance(source, Iterable):
        raise invalid(f"`summarize` cannot read {type(source).__name__}.", "Give a text, files or a column.")
    return "\n\n".join(texts_of(source)) if is_frame(source) else _joined(source)


def _joined(column: Iterable[Any]) -> str:
    return "\n\n".join(texts_of([text for text in column if not is_missing(text)]))
