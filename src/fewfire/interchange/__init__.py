"""Models to and from files: fewfire's own, and those of other tools."""

import os
from dataclasses import replace
from pathlib import Path

from fewfire.errors import FewfireError, extra
from fewfire.interchange import dictionaries, foreign, hub
from fewfire.interchange.matlab import write_mat
from fewfire.io import archive
from fewfire.io.atomic import PathLike
from fewfire.io.formats import is_on_hub, require_under_2_gb
from fewfire.model import file, format1
from fewfire.model.model import Fitted, Model


def read_model(path: PathLike) -> Model:
    """Open a model file of any format, or another tool's folder."""
    path = hub.downloaded(os.fspath(path)) if is_on_hub(path) else path
    if Path(path).is_dir() or Path(path).suffix == ".npz":
        Path(path).stat()
        return foreign.read(Path(path))
    version, tree = archive.read(path, "model")
    try:
        return format1.migrated(tree) if version == 1 else file.model_of(tree)
    except (KeyError, TypeError) as error:
        raise FewfireError(f"{path} does not hold a whole model: {error!r}.") from error


def export(
    model: Fitted,
    path: PathLike,
    to: str,
    *,
    model_name: str | None = None,
    hook_name: str | None = None,
) -> None:
    """Write a model for another tool, with the input scaling included.

    ``to`` is "saelens" or "sparsify" (a folder; for one-layer sparse dictionaries), "onnx", or
    "mat" (for MATLAB and Octave). ``model_name`` and ``hook_name`` tell SAELens where a dictionary
    belongs, if it does not know that from its training rows.
    """
    writers = {
        "saelens": dictionaries.write_saelens,
        "sparsify": dictionaries.write_sparsify,
        "onnx": _write_onnx,
        "mat": write_mat,
    }
    if to not in writers:
        raise FewfireError(f"to must be one of {list(writers)}, not {to!r}.")
    own, names = model.as_model(), {"model_name": model_name, "hook_name": hook_name}
    origin = own.schema.layout.origin | {name: it for name, it in names.items() if it}
    schema = replace(own.schema, layout=replace(own.schema.layout, origin=origin))
    writers[to](replace(own, schema=schema), Path(path))


def _write_onnx(model: Model, path: Path) -> None:
    require_under_2_gb("An ONNX file", 4 * model.network.n_weights)
    extra("onnx", "onnx")
    from fewfire.interchange.onnx import write_onnx

    write_onnx(model, path)
