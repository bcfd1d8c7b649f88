"""Files from the Hugging Face Hub, and what to do when they cannot be had."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nori_bus import BusError, printable
from nori_bus.sdk import needs_extra

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")
_WITH_FOLDER = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?P<folder>(/\w[\w.=-]*)*)/?(?P<revision>@[\w./-]+)?")
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
# By class name, most specific first: transformers and LeRobot wrap these in errors of their own.
_ADVICE = {
    "GatedRepoError": f"is gated: accept its terms on its Hugging Face page, then {_LOG_IN}",
    "RevisionNotFoundError": "has no such revision on the Hugging Face Hub: after the @, give a branch, tag or "
    "commit from its Files page",
    "RepositoryNotFoundError": "is neither a folder here nor on the Hugging Face Hub: check the name, "
    f"and if it is private, {_LOG_IN}",
    "LocalEntryNotFoundError": "is not on this machine, and the Hugging Face Hub did not supply it: check the "
    f"name, the network and HF_HUB_OFFLINE; if it is gated or private, {_LOG_IN}",
}


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name))


def split_folder(name: str) -> tuple[str, str] | None:
    """`owner/name/a/b@v1` as (`owner/name@v1`, `a/b/`). The folder is "" for the top; None if it is no such name."""
    parts = _WITH_FOLDER.fullmatch(name)
    return parts and (parts["repo"] + (parts["revision"] or ""), f"{parts['folder']}/"[1:])


def download(hub_id: str, **options: Any) -> Path:
    """The cached folder of `owner/name` or `owner/name@revision`. It is named after its commit."""
    with needs_extra("lerobot"):
        from huggingface_hub import snapshot_download
    repo_id, _, revision = hub_id.partition("@")
    try:
        with explaining_hub_errors(hub_id):
            return Path(snapshot_download(repo_id, revision=revision or None, **options))
    except BusError:
        raise
    except Exception as error:  # of httpx or the disk; for a commit, the library does not wrap them
        reason = printable(" ".join(str(error).split()), 300)
        raise BusError(
            "load_failed",
            f"{printable(hub_id)} could not be fetched from the Hugging Face Hub ({reason}): check the name and "
            "revision, the network, HF_HUB_OFFLINE, and the free space under HF_HOME",
        ) from error


@contextmanager
def explaining_hub_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except BusError:
        raise
    except Exception as error:
        by_name = {type(cause).__name__: cause for cause in causes(error)}
        for name, advice in _ADVICE.items():
            if name in by_name:
                repo = _repo_asked_for(by_name[name])
                wanted = repo if repo and not subject.startswith(f"{repo}@") else subject
                raise BusError("load_failed", f"{printable(wanted)} {advice}") from error
        raise


def _repo_asked_for(error: BaseException) -> str | None:
    """It may be a tokenizer or a base model, which the operator has never heard of."""
    url = str(getattr(getattr(error, "response", None), "url", ""))
    of_file = re.search(r"/([^/]+/[^/]+)/resolve/", url)
    return of_file[1] if of_file else getattr(error, "repo_id", None)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
