"""Models to and from files: fewfire's own, and those of other tools."""

from pathlib import Path

from fewfire.errors import FewfireError
from fewfire.interchange import dictionaries
from fewfire.interchange.matlab import write_mat
from fewfire.io import archive
from fewfire.io.atomic import PathLike
from fewfire.model import file, format1
from fewfire.model.model import Fitted, Model


def read_model(path: PathLike) -> Model:
    """Open a model file of any format, or another tool's folder."""
    if Path(path).is_dir():
        return dictionaries.read(Path(path))
    version, tree = archive.read(path, "model")
    try:
        return format1.migrated(tree) if version == 1 else file.model_of(tree)
    except (KeyError, TypeError) as error:
        raise FewfireError(f"{path} does not hold a whole model: {error!r}.") from error


def export(model: Fitted, path: PathLike, to: str) -> None:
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
    writers[to](model.as_model(), Path(path))


def _write_onnx(model: Model, path: Path) -> None:
    try:
        from fewfire.interchange.onnx import write_onnx
    except ModuleNotFoundError:
        raise FewfireError("Exporting to ONNX needs the onnx package: pip install onnx") from None
    write_onnx(model, path)
