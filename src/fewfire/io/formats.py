"""Telling files by their names, and naming them in what goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")


def suffix_of(path: PathLike) -> str:
    """Return the extension in lower case; of gzipped text, the one before ``.gz``."""
    name = Path(Path(path).name.lower())
    inner = Path(name.stem).suffix
    return inner if name.suffix == ".gz" and inner in TEXT_SUFFIXES else name.suffix


def is_table_file(path: Path) -> bool:
    return suffix_of(path) in (*TEXT_SUFFIXES, ".parquet", ".xlsx")


@contextmanager
def explained(path: Path, *damage: type[BaseException]) -> Iterator[None]:
    """Name the file in its reader's errors. ``damage`` is what a library raises on a broken one."""
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except FewfireError as error:
        named = FewfireError(f"Cannot read {path}: {str(error).removesuffix('.')}.")
        raise (error if str(path) in str(error) else named) from None
    except UnicodeError as error:
        raise FewfireError(f"Cannot read {path}: {error}. Give the right --encoding.") from None
    except damage as error:
        raise FewfireError(
            f"Cannot read {path}, which is damaged, cut short or of another format: {error}."
        ) from None
