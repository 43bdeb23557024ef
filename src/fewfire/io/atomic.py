"""Writing files so that a reader only ever sees the old one or the whole new one."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fewfire.errors import FewfireError

PathLike = str | os.PathLike[str]


def _temporary_beside(path: Path) -> Path:
    """The extension stays last, since some writers choose the format by it."""
    return path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")


def require_writable(path: PathLike) -> None:
    """Raise now the error that writing the file ``path`` would raise later."""
    path = Path(path)
    if path.is_dir():
        raise FewfireError(f"Cannot write {path}: it is a folder. Give a file name.")
    with suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISREG(mode := path.stat().st_mode) or not mode & 0o222:
            kind = "read-only" if stat.S_ISREG(mode) else "a device, pipe or socket"
            raise FewfireError(f"Cannot write {path}: it is {kind}. Choose another name.")
    probe = _temporary_beside(path)
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise FewfireError(f"Cannot write in the folder {path.parent}: {error.strerror}.") from None


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of ``path`` if the block succeeds."""
    path = Path(os.path.realpath(path))
    require_writable(path)
    temporary = _temporary_beside(path)
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
