"""A model that you can talk to."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from ..backends.base import Handle, Status, UnmeasuredPlacement
from ..backends.factory import backend_for
from ..core import options as declared
from ..core.findings import Finding, invalid
from ..core.frames import is_dask
from ..core.options import CallOptions, IndexOptions, MapOptions, SummaryOptions
from ..core.signatures import given, public_call
from ..microscope.tokens import Score, Tokens, read_token, read_tokenized
from ..prompts.generation import chat_for, settings_for, text_to_inspect, with_definitions
from ..prompts.media.reading import read_image
from ..prompts.messages import as_messages, as_text
from ..prompts.turn import attached_to_last
from ..protocol import requests
from ..protocol.events import Scored, Tokenized
from ..protocol.placement import Placement
from ..results import released
from ..results.store import Store, checkpoint_for
from ..results.stream import call
from ..tables.evaluation.run import EvaluationRun
from ..tables.evaluation.scores import Evaluation
from ..tables.inputs.rows import Rows
from ..tables.mapping import start_map
from ..views.blocks import Block, Callout, Title
from ..views.findings import emit
from ..views.progress import progress_bar
from ..views.viewable import Viewable, blocks_of
from . import pickles
from .conversation import Conversation
from .reply import Reply, start_reply

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

    from ..microscope.distribution import NextTokens
    from ..retrieval.index import Index

Prompt = str | Sequence[Mapping[str, Any]]


class Model(Handle, Viewable):
    """What `load` and `connect` return.

    It is safe to share between threads. If its worker has gone, its next use starts another. It pickles as its recipe.
    """

    @property
    def path(self) -> Path | None:
        """Its file, or the first of its parts. None for a remote model."""
        source = self._backend.info.source
        return source.path if source else None

    @property
    def pid(self) -> int | None:
        """The process id of its worker. None for a remote model."""
        return min(self._backend.ensure_loaded().pids, default=None)

    @property
    def placement(self) -> Placement | UnmeasuredPlacement:
        """Where it runs, as read back from the engine."""
        placement = self._backend.ensure_loaded().placement
        assert placement
        return placement

    @property
    def findings(self) -> list[Finding]:
        """What you should know about the load."""
        return list(self._backend.ensure_loaded().findings)

    @public_call(declared.CHAT)
    def chat(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        think: bool | str | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        schema: Any = None,
        choices: Iterable[Any] | None = None,
        regex: str | re.Pattern[str] | None = None,
        logprobs: int | None = None,
        exact: bool | None = None,
        tools: Sequence[Callable[..., Any]] | None = None,
        tool_choice: str | None = None,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
        files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
        encoding: str | None = None,
        images: Any = None,
    ) -> Reply:
        """Start an answer, and return its `Reply` at once.

        Parameters
        ----------
        prompt
            Text, or a list of messages such as `{"role": "user", "content": "..."}`.

        Examples
        --------
        >>> model.chat("What is the capital of France?", temperature=0, stop=".").text
        'The capital of France is Paris'
        """
        named = CallOptions.checked(given(declared.CHAT, locals()))
        place = checkpoint_for(self._backend, named)
        messages = attached_to_last(named, as_messages(prompt, read_image))
        defaults = self._backend.info.defaults
        settings = settings_for(defaults, named)
        messages[-1] = replace(messages[-1], content=with_definitions(messages[-1].content, settings.answer_type))
        return start_reply(self._backend, chat_for(defaults, messages, settings.system), settings, place)

    @public_call(declared.CONTINUE)
    def complete(
        self,
        text: str,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        schema: Any = None,
        choices: Iterable[Any] | None = None,
        regex: str | re.Pattern[str] | None = None,
        logprobs: int | None = None,
        exact: bool | None = None,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
    ) -> Reply:
        """Continue raw text, without the chat template, and return the `Reply` at once.

        Parameters
        ----------
        text
            What to continue. Control-token text in it is read as tokens.

        Examples
        --------
        >>> model.complete("1, 2, 3, 4,", temperature=0, stop=", 7").text
        ' 5, 6'
        """
        named = CallOptions.checked(given(declared.CONTINUE, locals()))
        place = checkpoint_for(self._backend, named)
        settings = settings_for(self._backend.info.defaults, named)
        if settings.answer_type and settings.answer_type.definitions:
            raise invalid(
                "`complete` has nowhere to put definitions.", "Write them in the text, and list the `choices`."
            )
        return start_reply(self._backend, requests.RawText(as_text(text)), settings, place)

    @public_call(declared.MAP)
    def map(
        self,
        prompts: Any,
        frame: Any = None,
        /,
        *,
        system: str | None = None,
        think: bool | str | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        schema: Any = None,
        choices: Iterable[Any] | None = None,
        regex: str | re.Pattern[str] | None = None,
        exact: bool | None = None,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
        examples: Any = None,
        describe: bool | None = None,
        calibrate: bool | None = None,
        details: bool | None = None,
        overflow: str | None = None,
        missing: str | None = None,
        as_text: bool | None = None,
        helper: Model | None = None,
        agreement: float | None = None,
    ) -> Any:
        """Answer a list of prompts, or a template for each row of a DataFrame.

        A row that fails or lacks input has a missing result. After an interrupt, the same call continues.
        An embedder gives each row the one of the `choices` whose `examples` are nearest in meaning.

        Parameters
        ----------
        prompts
            A list or Series of prompts; or, with `frame`, a template with `{{column}}` fields.
        frame
            A pandas, polars or Dask DataFrame. On Dask, the result is lazy.

        Returns
        -------
        A list, or a Series (a DataFrame with an object schema or `details`), in the input's order.

        Examples
        --------
        >>> df = pandas.DataFrame({"country": ["France", "Japan"]})
        >>> model.map("What is the capital of {{country}}?", df, stop=".").tolist()
        ['The capital of France is Paris', 'The capital of Japan is Tokyo']
        """
        options = MapOptions.checked(given(declared.MAP, locals()), declared.MAP)
        if is_dask(prompts if frame is None else frame):
            from ..tables.partitions import map_lazily  # Dask is optional

            return map_lazily(self, prompts, frame, options)
        run = start_map(self._backend, Rows(prompts, frame), options)
        with progress_bar():
            run.run()
        emit(run.report.findings)
        return run.result()

    @public_call(declared.MAP)
    def evaluate(
        self,
        prompts: str | Mapping[str, str],
        frame: Any,
        /,
        truth: str,
        *,
        system: str | None = None,
        think: bool | str | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        schema: Any = None,
        choices: Iterable[Any] | None = None,
        regex: str | re.Pattern[str] | None = None,
        exact: bool | None = None,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
        examples: Any = None,
        describe: bool | None = None,
        calibrate: bool | None = None,
        details: bool | None = None,
        overflow: str | None = None,
        missing: str | None = None,
        as_text: bool | None = None,
        helper: Model | None = None,
        agreement: float | None = None,
    ) -> Evaluation:
        """Compare prompts against a column of true labels, which are the `choices` unless you constrain the answer.

        Parameters
        ----------
        prompts
            Templates with `{{column}}` fields, by name.
        frame
            A pandas or polars DataFrame.
        truth
            The column of right answers.

        Returns
        -------
        For each name, its `accuracy`, `interval`, `confusion` and `mistakes`. It shows itself as a picture.

        Examples
        --------
        >>> df = pandas.DataFrame({"country": ["France", "Japan"], "capital": ["Paris", "Tokyo"]})
        >>> scores = model.evaluate({"short": "Name only the capital of {{country}}."}, df, truth="capital")
        >>> scores["short"].accuracy
        1.0
        """
        options = MapOptions.checked(given(declared.MAP, locals()), declared.MAP)
        run = EvaluationRun(self._backend, prompts, frame, truth, options, variables=None)
        with progress_bar():
            evaluation = run.run()
        emit(found for score in evaluation.values() for found in score.findings)
        return evaluation

    @public_call()
    def tokenize(self, text: Prompt) -> Tokens:
        """The tokens that the model reads.

        Parameters
        ----------
        text
            Raw text, or a list of messages to put through the chat template.

        Examples
        --------
        >>> [token.text for token in model.tokenize("Hello world")]
        ['Hello', ' world']
        """
        request = requests.Tokenize(text_to_inspect(self._backend.info.defaults, text))
        return read_tokenized(call(self._backend.submit, request, Tokenized))

    @public_call(declared.SHAPING)
    def next_tokens(
        self,
        text: Prompt,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
    ) -> NextTokens:
        """Every possible next token, likeliest first. The options shape each one's `chance`.

        Parameters
        ----------
        text
            Raw text, or a list of messages to put through the chat template.

        Examples
        --------
        >>> model.next_tokens("The United States of")[0].text
        ' America'
        """
        named = CallOptions.checked(given(declared.SHAPING, locals()))
        from ..microscope.distribution import NextTokens, predict  # NumPy is slow to import

        return NextTokens(predict(self._backend, text_to_inspect(self._backend.info.defaults, text)), named)

    @public_call()
    def score(self, text: Prompt) -> Score:
        """Each token's log-probability in `tokens`, and the text's `perplexity`.

        Parameters
        ----------
        text
            Raw text, or a list of messages to put through the chat template.

        Examples
        --------
        >>> model.score("The cat sat on the mat.").perplexity < model.score("Mat the on sat cat the.").perplexity
        True
        """
        request = requests.Score(text_to_inspect(self._backend.info.defaults, text))
        return Score(map(read_token, call(self._backend.submit, request, Scored).tokens))

    @public_call(declared.EMBED)
    def embed(
        self,
        texts: str | Iterable[str],
        *,
        truncate: bool = False,
        allow_unknown: bool = False,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
    ) -> NDArray[float32]:
        """One unit-length row for each text, or one vector for a string.

        Parameters
        ----------
        texts
            A string, or any number of them: a list, a Series, or a DataFrame of one column.
        truncate
            Cut texts that are longer than the model takes, with a warning. Otherwise they are an error.
        allow_unknown
            Accept texts in a script that the model cannot read. Otherwise they are an error.

        Examples
        --------
        >>> embedder = llm.load("sentence-transformers/all-MiniLM-L6-v2")
        >>> embedder.embed(["A kitten naps.", "Interest rates rose."]).shape
        (2, 384)
        """
        named = CallOptions.checked(given(declared.EMBED, locals()))
        from ..results.embedding import Tolerance, embed, texts_of

        is_one = isinstance(texts, str) or not isinstance(texts, Iterable)
        listed = [as_text(texts)] if is_one else texts_of(texts)
        with progress_bar():
            place = checkpoint_for(self._backend, named)
            vectors = embed(self._backend, listed, place, Tolerance(bool(truncate), bool(allow_unknown))).array()
        return vectors.ravel() if is_one else vectors

    @public_call(declared.RERANK)
    def rerank(
        self,
        query: str,
        texts: Iterable[str],
        *,
        truncate: bool = False,
        allow_unknown: bool = False,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
    ) -> NDArray[float32]:
        """A reranker's own score for each text as an answer to the query, in the order of the texts.

        Parameters
        ----------
        query
            A question, or a few words.
        texts
            A list, a Series, or a DataFrame of one column.
        truncate
            Cut texts that do not fit beside the query, with a warning. Otherwise they are an error.
        allow_unknown
            Accept texts in a script that the model cannot read. Otherwise they are an error.

        Examples
        --------
        >>> reranker = llm.load("cross-encoder/ms-marco-MiniLM-L6-v2")
        >>> int(reranker.rerank("What do cats eat?", ["Rates rose.", "Cats eat fish."]).argmax())
        1
        """
        named = CallOptions.checked(given(declared.RERANK, locals()))
        from ..results.embedding import Tolerance, rerank, texts_of

        listed = [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else texts
        return rerank(
            self._backend,
            query,
            texts_of(listed),
            checkpoint_for(self._backend, named),
            Tolerance(bool(truncate), bool(allow_unknown)),
        )

    @public_call(declared.SPLIT)
    def split(self, text: str, *, tokens: int | None = None, overlap: int | None = None) -> list[str]:
        """Passages of a text, by this model's tokens. It cuts between paragraphs, or else sentences, lines or words.

        Parameters
        ----------
        text
            What to cut.

        Examples
        --------
        >>> model.split("A kitten naps. Interest rates rose again today.", tokens=8)
        ['A kitten naps.', 'Interest rates rose again today.']
        """
        named = IndexOptions.checked(given(declared.SPLIT, locals()))
        from ..results.passages import PassageCutter

        splitter = PassageCutter(
            self._backend, Store(self._backend, checkpoint_for(self._backend)), named.tokens, named.overlap
        )
        spans = splitter.spans(as_text(text))
        splitter.save()
        return [text[start:end] for start, end in spans]

    @public_call(declared.INDEX)
    def index(
        self,
        sources: Any,
        *,
        path: str | os.PathLike[str] | None = None,
        tokens: int | None = None,
        overlap: int | None = None,
        refresh: bool | None = None,
        encoding: str | None = None,
    ) -> Index:
        """Split and embed documents, and return an index to `search`.

        Parameters
        ----------
        sources
            A folder, a file, a list of files, or texts in a list, a Series or a dictionary by name.

        Examples
        --------
        >>> embedder = llm.load("sentence-transformers/all-MiniLM-L6-v2")
        >>> embedder.index(["A kitten naps.", "Interest rates rose."]).search("a young cat", k=1)[0].text
        'A kitten naps.'
        """
        named = IndexOptions.checked(given(declared.INDEX, locals()))
        from ..retrieval.index import build_index

        with progress_bar():
            index = build_index(self._backend, self.name, sources, named)
        emit(index.findings)
        return index

    @public_call(declared.MATCH)
    def match(
        self,
        left: Any,
        right: Any = None,
        *,
        judge: Model | None = None,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
    ) -> Any:
        """Find each row's partner in another column, by spelling and by an embedder's meaning.

        Parameters
        ----------
        left
            A Series or a list of texts.
        right
            Another. Without it, each row's duplicate is looked for in `left`.
        judge
            A chat model or a reranker, which settles the doubtful pairs.

        Returns
        -------
        A DataFrame on the index of `left`. `match` is the partner's index label or missing, and `score` is up to 1.

        Examples
        --------
        >>> embedder = llm.load("sentence-transformers/all-MiniLM-L6-v2")
        >>> embedder.match(["Acme Corp.", "Tea Ltd"], ["Zenith Inc", "ACME Corporation"])["match"].tolist()
        [1, <NA>]
        """
        named = CallOptions.checked(given(declared.MATCH, locals()))
        from ..tables.matching.run import Matching

        matching = Matching(self._backend, left, right, judge, named)
        with progress_bar():
            result = matching.run()
        emit(matching.findings)
        return result

    @public_call(declared.SUMMARIZE)
    def summarize(
        self,
        source: Any,
        *,
        instruction: str | None = None,
        system: str | None = None,
        max_tokens: int | None = None,
        encoding: str | None = None,
        checkpoint: str | os.PathLike[str] | Literal[False] | None = None,
        refresh: bool | None = None,
    ) -> Any:
        """Summarise any amount of text. What does not fit at once is read in parts, side by side.

        Parameters
        ----------
        source
            A text; a file, a folder or a list of files; a column; or a grouped one, as `df.groupby("shop")["review"]`.

        Returns
        -------
        The summary as text, or for a grouped column a Series of them (in polars, a DataFrame).

        Examples
        --------
        >>> "Thursday" in model.summarize("The next meeting is on Thursday, in the library.", max_tokens=40)
        True
        """
        named = SummaryOptions.checked(given(declared.SUMMARIZE, locals()))
        from ..tables.summaries import summarize

        with progress_bar():
            result, findings = summarize(self._backend, source, named)
        emit(findings)
        return result

    @public_call()
    def conversation(self, system: str | None = None) -> Conversation:
        """A new chat with memory.

        Parameters
        ----------
        system
            The system message of all its turns.

        Examples
        --------
        >>> model.conversation(system="Be brief.").messages
        [{'role': 'system', 'content': 'Be brief.'}]
        """
        return Conversation(self, system)

    def unload(self) -> None:
        """Let go of the worker, which exits unless something else holds it.

        Answers that have been asked for still finish. A map stops, and keeps its rows.
        """
        self._backend.unload()

    def __repr__(self) -> str:
        status = self._backend.status()
        if status.context is None and not status.held:
            return f"<Model {self.name}, not in use>"
        return f"<Model {self.name} on {self.placement.where}>"

    def _blocks(self) -> Iterable[Block]:
        yield Title(self.name, _headline(self._backend.ensure_loaded()))
        yield from blocks_of(self.placement)
        yield from map(Callout, self.findings)

    def __getstate__(self) -> pickles.State:
        return pickles.versioned(name=self.name, recipe=self._backend.recipe())

    def __setstate__(self, state: pickles.State) -> None:
        pickles.check_version(state)
        self.name = state["name"]
        self._backend = backend_for(self.name, released.recipe(state["recipe"]))

    def __copy__(self) -> Model:
        return Model(self.name, self._backend)  # going through the recipe would lose an API key

    def __deepcopy__(self, memo: object) -> Model:
        return self.__copy__()


def _headline(status: Status) -> str:
    where = status.placement.where if status.placement else ""
    if not status.pids:
        return where
    how = "loaded" if status.started else "already loaded"
    if len(status.pids) == 1:
        return f"{how} on {where} · pid {status.pids[0]}"
    return f"{how} as {where} · pids {', '.join(map(str, status.pids))}"
