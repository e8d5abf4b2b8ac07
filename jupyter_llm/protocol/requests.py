"""What a client may ask of a worker. The event that ends each request is named in its docstring."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ..core.json_values import JsonSchema
from ..core.options.parse import Effort
from .base import Tagged, Typed
from .messages import ChatMessage, Tool

MAX_PROMPT_CHARACTERS = 8_000_000


class Gap(Typed, frozen=True):
    """What surrounds the place in a file that is to be filled in. All of it is read as plain text."""

    suffix: str
    other_files: tuple[tuple[str, str], ...] = ()  # each a name and a text
    start: str = ""  # of what fills it
    is_optional: bool = False  # a model without fill-in-the-middle tokens may go by what precedes it


class RawText(Tagged, frozen=True):
    """Read without the chat template."""

    text: str
    gap: Gap | None = None  # which the text comes before


class TokenIds(Tagged, frozen=True):
    ids: list[int]


class Trimming(Typed, frozen=True):
    """Permission to leave out the oldest turns of a chat that does not fit."""

    pinned: int  # this many messages at the start always stay
    skipped_turns: int  # those that the client has left out already


class Chat(Tagged, frozen=True):
    messages: tuple[ChatMessage, ...]
    closed: bool = False  # it ends with an answer, so no new one is opened
    trimming: Trimming | None = None
    continues: bool = False  # the answer goes on from its last message, which is the assistant's
    fields: tuple[tuple[int, int], ...] = ()  # spans of its last message's text that may be cut to fit the context
    cuts_results: bool = False  # tools' results may be cut to fit it too
    template: str | None = None  # in place of the model's own

    @property
    def has_images(self) -> bool:
        return any(message.images for message in self.messages)


Prompt: TypeAlias = RawText | TokenIds | Chat
ToolChoice = Literal["auto", "required", "none"]
# Which of the choices get their probability measured, as each step costs. With "winner", `label_mass` is only a floor.
LabelDetail = Literal["winner", "likely", "every"]
Think: TypeAlias = bool | Effort


class GenerationOptions(Typed, frozen=True):
    """None stands for an option that was not named. `core.options` says what each means."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    max_tokens: int | None = None
    stop: list[str] | None = None
    schema: JsonSchema | None = None
    choices: list[str] | None = None
    regex: str | None = None
    logprobs: int | None = None
    exact: bool | None = None
    think: Think | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    grammar: str | None = None  # in GBNF


class Generate(Tagged, frozen=True):
    """Ends with `Answer`, after any `Text`."""

    prompt: RawText | Chat
    options: GenerationOptions
    bulk: bool = False  # a map row: it yields to chats, and waits when the queue is full
    stream: bool = True  # if not, all the text comes in the `Answer`
    echo: bool = False  # return the prompt's tokens too
    label_detail: LabelDetail = "likely"
    label_opening: str = ""  # what the answer is made to begin with, before its label. It is not returned
    label_bias: tuple[float, ...] = ()  # taken off each label's log-probability
    quotable: tuple[str, ...] | None = None  # what a quotation is a passage of. Default: all that the user wrote
    stops_constraint: bool = False  # `stop` ends even a constrained answer, which then may not parse
    shortcuts: bool = True  # drafting and forced tokens; the tests compare them with the plain path


class Tokenize(Tagged, frozen=True):
    """Ends with `Tokenized`."""

    prompt: Prompt
    options: GenerationOptions = GenerationOptions()  # a chat's tools and thinking are in its tokens


class CountTokens(Tagged, frozen=True):
    """Ends with `Counted`. Each text is counted as `Tokenize` would count it."""

    texts: list[str]


class Score(Tagged, frozen=True):
    """Ends with `Scored`."""

    prompt: Prompt


class Predict(Tagged, frozen=True):
    """Ends with `Predicted`: the next-token distribution after each of the prompt's last `positions` tokens."""

    prompt: Prompt
    positions: int = 1


class ListVocabulary(Tagged, frozen=True):
    """Ends with `Vocabulary`."""


class Embed(Tagged, frozen=True):
    """Ends with `Embedded`."""

    texts: list[str]
    truncate: bool = False
    numbers: tuple[int, ...] = ()  # what the caller calls the texts, if not 0, 1, 2…
    query: str | None = None  # for a reranker, whose vector for each text is its one score against this
    allow_unknown: bool = False  # texts that the model cannot read

    def number_of(self, position: int) -> int:
        return self.numbers[position] if self.numbers else position


class Holder(Typed, frozen=True):
    client: str  # one session of one process
    label: str  # for people
    name: str  # what it calls the model


class Hold(Tagged, frozen=True):
    """Keep the worker for as long as this connection is open. `Ready` comes once the model is loaded."""

    holder: Holder
    keep_alive: float | None = None
    ctx: int | None = None  # if the holder named one, the context must not shrink below it
    prompt_cache: int = 0  # bytes on disk for this holder's long prompts


class Release(Tagged, frozen=True):
    """Ends with `Released`. Answers in progress still arrive; then the worker hangs up."""


class Drain(Tagged, frozen=True):
    """Ends with `Drained`. The worker takes no more requests, and exits when its answers have finished."""

    reason: str
    if_idle: bool = False
    stop: bool = False  # the user asked for this, so work in progress must not load the model again


class Shrink(Tagged, frozen=True):
    """Ends with `Shrunk`. The worker gives back what its context grew by, once it has loaded."""

    for_model: str


class Status(Tagged, frozen=True):
    """Ends with `Report`."""


class Cancel(Tagged, frozen=True):
    """Sent with the id of the request to cancel, which then ends as it is able."""


ModelRequest: TypeAlias = Generate | Tokenize | CountTokens | Score | Predict | ListVocabulary | Embed
Request: TypeAlias = ModelRequest | Hold | Release | Drain | Shrink | Status | Cancel
