"""Labels rows by how near their embeddings are to those of solved examples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...backends.base import Backend
from ...core.causes.running import USE_A_MULTILINGUAL_MODEL
from ...core.findings import Finding, error, finding, invalid
from ...results.batch import Batch
from ...results.embedding import LENIENT, EmbeddingWork, as_array
from ...results.records import StoredAnswer, StoredVector
from ...results.store import checkpoint_for
from ..inputs.questions import Questions
from ..inputs.template import RefusedCell
from ..inputs.wording import are_words
from .base import MapRun
from .classifier import Classifier

_APPLICABLE = ("choices", "examples", "checkpoint", "refresh", "details", "overflow", "missing", "as_text")


class RowVectors:
    """The embeddings of a table's rows, after those of the labels and examples that they are compared with."""

    def __init__(
        self, backend: Backend, questions: Questions, texts: Mapping[int, str], examples: Sequence[tuple[str, str]]
    ) -> None:
        self._labels = questions.labels
        self._truncates = questions.truncates
        self._examples = examples
        self._places = {row: place for place, row in enumerate(texts, len(examples))}
        every_text = [*(text for text, _ in examples), *texts.values()]
        self.work = EmbeddingWork(every_text, None, backend.ensure_loaded().context, LENIENT)
        self.batch = Batch(backend, self.work, checkpoint_for(backend, questions.named))

    def was_replayed(self, row: int) -> bool:
        return self._places[row] in self.work.replayed

    def answers(self, solved: Mapping[int, str]) -> dict[int, StoredAnswer]:
        """For each row that has been embedded so far. The `solved` ones serve as further examples."""
        vectors = self.work.vectors
        known = [(vectors[place], label) for place, (_, label) in enumerate(self._examples)]
        embedded = {row: vectors[place] for row, place in self._places.items() if vectors[place].vector}
        if not (embedded and all(vector.vector for vector, _ in known)):
            return {}
        known += [(embedded[row], label) for row, label in solved.items() if row in embedded]
        numbers = [self._labels.index(label) for _, label in known]
        classifier = Classifier(as_array([vector for vector, _ in known]), numbers, len(self._labels))
        probabilities = classifier.probabilities(as_array(list(embedded.values()))).tolist()
        return {row: self._answer(embedded[row], shares) for row, shares in zip(embedded, probabilities, strict=True)}

    def _answer(self, vector: StoredVector, shares: list[float]) -> StoredAnswer:
        findings: tuple[Finding, ...] = vector.findings
        if vector.unreadable:
            return StoredAnswer.failed(
                finding("text-unreadable", "The model cannot read the row.", fix=USE_A_MULTILINGUAL_MODEL)
            )
        if vector.cut:
            summary = f"The row has {vector.cut.size} tokens, and the model reads {vector.cut.limit:,}."
            if not self._truncates:
                fix = 'To label it by its start, pass `overflow="truncate"`.'
                return StoredAnswer.failed(error("context-overflow", summary, fix=fix).finding)
            findings += (finding("input-truncated", summary),)
        label = self._labels[shares.index(max(shares))]
        return StoredAnswer(label, "stop", findings=findings, probabilities=tuple(shares))


def label_examples(questions: Questions) -> list[tuple[str, str]]:
    """Each label's name and definition, as a text that has that label."""
    assert questions.answer_type
    definitions = questions.answer_type.definitions
    return [
        (f"{label.replace('_', ' ')}: {definitions.get(label, '')}".removesuffix(": "), label)
        for label in questions.labels
    ]


class EmbeddingMap(MapRun):
    def __init__(self, questions: Questions) -> None:
        super().__init__(questions)
        _check(questions)
        template = questions.rows.template  # whose instruction would only blur the rows' meaning
        texts = {}
        for question in filter(None, self.each_row()):
            refused = [cell.finding for cell in question.cells if isinstance(cell, RefusedCell)]
            if refused:
                self.fail([question.number], refused[0])
            else:
                texts[question.number] = template.without_instruction(question.key.prompt)
        examples = label_examples(questions)
        examples += [(template.without_instruction(each.prompt), each.answer) for each in questions.examples]
        self._vectors = RowVectors(questions.backend, questions, texts, examples)
        self.batch = self._vectors.batch

    def finish(self) -> None:
        for row, answer in self._vectors.answers({}).items():
            self.settle([row], answer, replayed=self._vectors.was_replayed(row))
        super().finish()


def _check(questions: Questions) -> None:
    if not questions.labels:
        fix = "Pass `choices`, and a few `examples` of each. For free text, load a chat model."
        raise error("unsupported", "An embedder cannot write: it can only choose among labels.", fix=fix)
    for name in questions.named.named():
        if name not in _APPLICABLE:
            raise invalid(f"`{name}` means nothing to an embedder.", "Leave it out.")
    assert questions.answer_type
    explained = {*questions.answer_type.definitions, *(example.answer for example in questions.examples)}
    for label in questions.labels:
        if label not in explained and (questions.examples or not are_words(questions.labels)):
            summary = f"An embedder knows a label by its examples, and `{label}` has none."
            raise invalid(summary, "Give `examples` of every label, or define it: `choices={label: definition}`.")
