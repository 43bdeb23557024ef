"""Models to and from files: fewfire's own, and those of other tools."""

from pathlib import Path
from typing import Any

from fewfire.errors import FewfireError
from fewfire.estimators.base import Model
from fewfire.estimators.catalogue import load_model
from fewfire.interchange import dictionaries
from fewfire.interchange.matlab import write_mat
from fewfire.io.atomic import PathLike


def load(path: PathLike) -> Any:
    """Open a model file, or a folder saved by SAELens or sparsify. No code from it is ever run."""
    return dictionaries.read(Path(path)) if Path(path).is_dir() else load_model(path)


def export(model: Model, path: PathLike, to: str) -> None:
    """Write a model for another tool, with the input scaling included.

    ``to`` is "saelens" or "sparsify" (a folder; for one-layer sparse dictionaries), "onnx", or
    "mat" (for MATLAB and Octave).
    """
    writers = {
        "saelens": dictionaries.write_saelens,
        "sparsify": dictionaries.write_sparsify,
        "onnx": _write_onnx,
        "mat": write_mat,
    }
    if to not in writers:
        raise FewfireError(f"to must be one of {list(writers)}, not {to!r}.")
    model._fitted_weights()
    writers[to](model, Path(path))


def _write_onnx(model: Model, path: Path) -> None:
    try:
        from fewfire.interchange.graph import write_onnx
    except ModuleNotFoundError:
        raise FewfireError("Exporting to ONNX needs the onnx package: pip install onnx") from None
    write_onnx(model, path)
