"""The public ways to get a model."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..core import options as declared
from ..core.options.declaration import Keywords
from ..core.signatures import given, public_call
from ..engines.first_use import setting_up_engine
from ..manager.status import Statuses
from ..protocol.placement import Plan
from ..views.findings import emit
from ..views.progress import progress_bar
from .model import Model
from .session import DEFAULT, Session, SourceName


@public_call(declared.LOAD)
def load(
    source: SourceName,
    *,
    gpu: int | str | Sequence[int | str] | None = None,
    ctx: int | None = None,
    parallel: int | None = None,
    gpu_layers: int | str | None = None,
    tensor_split: str | Sequence[float] | None = None,
    cpu_moe: bool | None = None,
    kv_type: str | None = None,
    strict: bool | None = None,
    threads: int | None = None,
    mlock: bool | None = None,
    keep_alive: float | str | None = None,
    rpc: str | Sequence[str] | None = None,
    replicas: int | str | None = None,
    prompt_cache: int | str | None = None,
    projector: str | os.PathLike[str] | bool | None = None,
    image_tokens: int | None = None,
    adapter: str | os.PathLike[str] | bool | None = None,
    draft: str | os.PathLike[str] | bool | None = None,
    chat_template: str | os.PathLike[str] | None = None,
    quant: str | None = None,
    name: str | None = None,
) -> Model:
    """Load a model, or share the worker that already has it. Warnings are logged, and kept in `findings`.

    Parameters
    ----------
    source
        A GGUF file, a folder, a Modelfile, `owner/repo[:QUANT]`, or a name from `models()`.

    Examples
    --------
    >>> model = llm.load("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", gpu="cpu", ctx=2048)
    >>> model.placement.where
    'CPU'
    """
    return _load(DEFAULT, source, given(declared.LOAD, locals()))


@public_call(declared.LOAD)
def plan(
    source: SourceName,
    *,
    gpu: int | str | Sequence[int | str] | None = None,
    ctx: int | None = None,
    parallel: int | None = None,
    gpu_layers: int | str | None = None,
    tensor_split: str | Sequence[float] | None = None,
    cpu_moe: bool | None = None,
    kv_type: str | None = None,
    strict: bool | None = None,
    threads: int | None = None,
    mlock: bool | None = None,
    keep_alive: float | str | None = None,
    rpc: str | Sequence[str] | None = None,
    replicas: int | str | None = None,
    prompt_cache: int | str | None = None,
    projector: str | os.PathLike[str] | bool | None = None,
    image_tokens: int | None = None,
    adapter: str | os.PathLike[str] | bool | None = None,
    draft: str | os.PathLike[str] | bool | None = None,
    chat_template: str | os.PathLike[str] | None = None,
    quant: str | None = None,
    name: str | None = None,
) -> Plan:
    """Where `load` would put a model, without loading its weights. If it would refuse, `findings` says why.

    Of a GGUF on the hub, only the header is fetched.

    Parameters
    ----------
    source
        A GGUF file, a folder, a Modelfile, `owner/repo[:QUANT]`, or a name from `models()`.

    Examples
    --------
    >>> llm.plan("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", ctx=2048).total_layers
    31
    """
    return _plan(DEFAULT, source, given(declared.LOAD, locals()))


@public_call()
def ps() -> Statuses:
    """Every loaded model of this user, with its measured placement.

    Examples
    --------
    >>> model.pid in [worker.pid for worker in llm.ps()]
    True
    """
    return DEFAULT.ps()


@public_call(declared.CONNECT)
def connect(
    url: str | Sequence[str],
    model: str | None = None,
    api_key: str | None = None,
    *,
    version: str | None = None,
    parallel: int | None = None,
    name: str | None = None,
) -> Model:
    """A model on an OpenAI-compatible server.

    Parameters
    ----------
    url
        Such as `http://host:8000/v1`. Several servers of one model, in a list or between commas, share the work.
    api_key
        It is never shown, and never pickled. Default: `JUPYTER_LLM_API_KEY`, if the address is your own gateway's or
        is in `JUPYTER_LLM_API_URL`.

    Examples
    --------
    >>> remote = llm.connect(url, model="SmolLM2-135M-Instruct-Q8_0", api_key=token)
    >>> remote.chat("What is the capital of France?", temperature=0, stop=".").text
    'The capital of France is Paris'
    """
    connected = DEFAULT.connect(url, api_key, given(declared.CONNECT, locals()))
    emit(connected.findings)
    return connected


class SessionManager:
    """A holder of models, apart from `llm.load`'s. All managers, in all of a user's processes, see the same workers."""

    def __init__(self) -> None:
        self._session = Session()

    @public_call(declared.LOAD)
    def load(
        self,
        source: SourceName,
        *,
        gpu: int | str | Sequence[int | str] | None = None,
        ctx: int | None = None,
        parallel: int | None = None,
        gpu_layers: int | str | None = None,
        tensor_split: str | Sequence[float] | None = None,
        cpu_moe: bool | None = None,
        kv_type: str | None = None,
        strict: bool | None = None,
        threads: int | None = None,
        mlock: bool | None = None,
        keep_alive: float | str | None = None,
        rpc: str | Sequence[str] | None = None,
        replicas: int | str | None = None,
        prompt_cache: int | str | None = None,
        projector: str | os.PathLike[str] | bool | None = None,
        image_tokens: int | None = None,
        adapter: str | os.PathLike[str] | bool | None = None,
        draft: str | os.PathLike[str] | bool | None = None,
        chat_template: str | os.PathLike[str] | None = None,
        quant: str | None = None,
        name: str | None = None,
    ) -> Model:
        """Load a model, or share the worker that already has it. Warnings are logged, and kept in `findings`.

        Parameters
        ----------
        source
            A GGUF file, a folder, a Modelfile, `owner/repo[:QUANT]`, or a name from `models()`.

        Examples
        --------
        >>> llm.SessionManager().load(model.path).pid == model.pid
        True
        """
        return _load(self._session, source, given(declared.LOAD, locals()))

    @public_call(declared.LOAD)
    def plan(
        self,
        source: SourceName,
        *,
        gpu: int | str | Sequence[int | str] | None = None,
        ctx: int | None = None,
        parallel: int | None = None,
        gpu_layers: int | str | None = None,
        tensor_split: str | Sequence[float] | None = None,
        cpu_moe: bool | None = None,
        kv_type: str | None = None,
        strict: bool | None = None,
        threads: int | None = None,
        mlock: bool | None = None,
        keep_alive: float | str | None = None,
        rpc: str | Sequence[str] | None = None,
        replicas: int | str | None = None,
        prompt_cache: int | str | None = None,
        projector: str | os.PathLike[str] | bool | None = None,
        image_tokens: int | None = None,
        adapter: str | os.PathLike[str] | bool | None = None,
        draft: str | os.PathLike[str] | bool | None = None,
        chat_template: str | os.PathLike[str] | None = None,
        quant: str | None = None,
        name: str | None = None,
    ) -> Plan:
        """Where `load` would put a model, without loading its weights. If it would refuse, `findings` says why.

        Of a GGUF on the hub, only the header is fetched.

        Parameters
        ----------
        source
            A GGUF file, a folder, a Modelfile, `owner/repo[:QUANT]`, or a name from `models()`.

        Examples
        --------
        >>> llm.SessionManager().plan(model.path, gpu="cpu").where
        'CPU'
        """
        return _plan(self._session, source, given(declared.LOAD, locals()))

    def ps(self) -> Statuses:
        """Every worker of this user, with its measured placement."""
        return self._session.ps()


def _load(session: Session, source: SourceName, options: Keywords) -> Model:
    with progress_bar():
        model = session.load(source, options)
    emit(model.findings)
    return model


@setting_up_engine
def _plan(session: Session, source: SourceName, options: Keywords) -> Plan:
    with progress_bar():
        return session.plan(source, options)
