"""A file's text, without a model."""

from __future__ import annotations

import os

from ..core import options as declared
from ..core.findings import invalid
from ..core.options import CallOptions
from ..core.paths import expand_home
from ..core.signatures import given, public_call
from ..prompts.documents.reading import read_document
from ..views.findings import emit


@public_call(declared.READ)
def read(path: str | os.PathLike[str], *, encoding: str | None = None) -> str:
    """A file's text, as a model would get it. Tables are in Markdown, and pages, slides and sheets are marked.

    Parameters
    ----------
    path
        Text, a PDF, a notebook, a web page, an e-mail, an EPUB, or a file of an office suite.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("page.html").write_text("<h1>Tea</h1><script>track()</script><p>It is hot.</p>")
    >>> llm.read("page.html")
    '# Tea\\n\\nIt is hot.'
    """
    named = CallOptions.checked(given(declared.READ, locals()))
    if not isinstance(path, str | os.PathLike):
        raise invalid(f"`read` takes a file's path, not {type(path).__name__}.", "Give one.")
    document = read_document(expand_home(path), named.encoding)
    emit(document.findings)
    return document.text
