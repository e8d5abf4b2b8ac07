"""The hub library's exceptions as findings."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator

from ...core.findings import LLMError, error, writing
from .reference import name_and_revision
from .store import cache_root, labelled_models, revisions_of


@contextlib.contextmanager
def hub_errors(repo: str) -> Iterator[None]:
    import httpx2
    from huggingface_hub import errors

    name, revision = name_and_revision(repo)
    try:
        yield
    except LLMError:
        raise
    except errors.RevisionNotFoundError:
        fix = "Name a branch, a tag, a commit or `refs/pr/N` from the repository's page."
        raise error("hub-not-found", f"{name} has no revision {revision}.", fix=fix) from None
    except errors.GatedRepoError:
        raise error("hub-gated", f"{repo} is gated.", f"https://huggingface.co/{name}") from None
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError, errors.HFValidationError):
        raise error("hub-not-found", f"The hub has no {repo} that you may read, and no file has that path.") from None
    except errors.HfHubHTTPError as problem:
        status = problem.response.status_code
        cause = "hub-not-found" if status in (401, 403, 404) else "hub-unreachable"
        raise error(cause, f"The hub refused {repo} with status {status}.") from None
    except Exception as problem:
        offline = (errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, errors.FileMetadataError)
        if isinstance(problem, (*offline, json.JSONDecodeError, httpx2.RequestError)):
            cached = ", ".join(label for each in revisions_of(name) for label in labelled_models(each))
            evidence = f"{type(problem).__name__}: {problem}" + (f"\nin the cache: {cached}" if cached else "")
            raise error("hub-unreachable", f"Cannot get {repo} from the hub or the cache.", evidence) from None
        with writing(cache_root()):
            raise
