"""Models in Hugging Face repositories: ``hf://owner/name/folder``."""

from pathlib import Path, PurePosixPath

from fewfire.errors import FewfireError, extra
from fewfire.interchange.dictionaries import CONFIG
from fewfire.interchange.foreign import RUN_CONFIG, WEIGHTS
from fewfire.log import listing


def downloaded(address: str) -> Path:
    """Return the cached copy of one model's files. Nothing else in the repository is fetched."""
    hub = extra("huggingface_hub", "lm")
    _, *parts = PurePosixPath(Path(address).as_posix()).parts
    if len(parts) < 2 or ".." in parts:
        raise FewfireError(f"{address} is not of the form hf://owner/name/folder.")
    (name, _, revision), inner = "/".join(parts[:2]).partition("@"), PurePosixPath(*parts[2:])
    wanted = [inner, *(inner / it for it in (CONFIG, *WEIGHTS)), inner.parent / RUN_CONFIG]
    try:
        root = hub.snapshot_download(
            name, revision=revision or None, allow_patterns=list(map(str, wanted))
        )
        path = Path(root, inner)
        if path.is_file() or any((path / it).exists() for it in WEIGHTS):
            return path
        files = map(PurePosixPath, hub.list_repo_files(name, revision=revision or None))
    except (OSError, ValueError) as error:
        raise FewfireError(f"Cannot fetch {address}: {error}") from None
    folders = [str(it.parent) for it in files if it.name in WEIGHTS]
    others = f" Add one of its folders: {listing(folders, 8)}." if folders else ""
    raise FewfireError(f"{address} holds no dictionary.{others}")
