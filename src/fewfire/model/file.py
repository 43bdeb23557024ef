"""Model format 2. docs/model-file.md describes each field; the names here are the format's own."""

import json
from dataclasses import fields
from typing import Any

import numpy as np
import torch

from fewfire import settings
from fewfire.data.baseline import Baseline, Calendar
from fewfire.data.clock import Clock
from fewfire.data.layout import Layout
from fewfire.data.moments import Moments
from fewfire.data.scaling import Scaling
from fewfire.data.schema import Schema
from fewfire.data.targets import layout_of
from fewfire.data.windows import Series, Windows
from fewfire.io import archive
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array
from fewfire.machine.ranks import Ranks
from fewfire.model.classifier import Classifier
from fewfire.model.denoiser import Denoiser
from fewfire.model.describing import summary
from fewfire.model.detector import Detector
from fewfire.model.imputer import Imputer
from fewfire.model.inspector import Inspector
from fewfire.model.model import Model
from fewfire.model.monitor import Monitor
from fewfire.model.pooler import Pooler
from fewfire.model.reconstructor import Reconstructor
from fewfire.model.transcoder import Transcoder
from fewfire.network.convolution import Convolution
from fewfire.network.formula import Formula
from fewfire.network.layers import Layer
from fewfire.network.network import Network
from fewfire.network.pooling import Pooling
from fewfire.spec import Spec

Document = dict[str, Any]

MODELS: dict[str, type[Model]] = dict.fromkeys(settings.KINDS, Reconstructor) | {
    "AutoencoderClassifier": Classifier,
    "AutoencoderDetector": Detector,
    "AutoencoderImputer": Imputer,
    "ImageDenoiser": Denoiser,
    "PatchFeatures": Pooler,
    "Transcoder": Transcoder,
}

LAYERS: dict[str, type[Layer]] = {"stride": Convolution, "pools": Pooling}

# Each section's fields, in the order of the class that holds them.
COLUMN = "name", "kind", "levels", "shares", "literal", "size", "decimal", "prefix", "suffix"
SCALING = (
    *("method", "offset", "spread", "pivot", "knee", "floor", "whole", "category_sizes"),
    *("mean", "low", "high", "variance", "has_gaps", "has_wild", "zeros"),
)
STATISTICS = "count", "mean", "squares", "low", "high", "zeros", "gaps"
CLOCK, CALENDAR = ("places", "forms", "group"), ("n_slots", "kinds", "follows")
BASELINE = "calendar", "machines", "centres", "spreads"
WINDOWS = "size", "pause", "baseline", "steps", "presence", "effects"
FORMULA = "steps", "constants", "outputs"
OBJECTIVE = ["activation", "output", "tied", "loss", "weight_decay", "sparsity", "sparsity_target"]
OBJECTIVE += ["sparsity_weight", "nested", "noise", "noise_level", "dropout"]


def save(model: Model, path: PathLike) -> None:
    settings.check(model.settings)
    if Ranks.join().leads:
        archive.write(path, "model", {"summary": summary(model), **document(model)})


def document(model: Model) -> Document:
    schema, layout = model.schema, model.schema.layout
    return {
        **_settings_document(model.settings),
        "input": {
            "shape": list(layout.shape),
            "columns": [_section(column, COLUMN) for column in layout.columns],
            "missing": layout.missing,
            "has_names": layout.has_names,
            "default_missing": layout.default_missing,
            "by_token": layout.by_token,
            "origin": json.dumps(layout.origin),
        },
        "scaling": _section(schema.scaling, SCALING),
        "statistics": schema.provisional and _section(schema.provisional, STATISTICS),
        "classes": None if schema.classes is None else classes_document(schema.classes),
        "targets": schema.targets
        and {
            "shape": list(schema.targets.layout.shape),
            "names": schema.targets.layout.names,
            "scaling": _section(schema.targets.scaling, SCALING),
        },
        "series": schema.series and _series_document(schema.series),
        "bypass": model.network.bypass and model.network.bypass.fields(),
        "layers": [layer.fields() for layer in model.network.layers],
        "code_layer": model.network.depth,
        "objective": {name: getattr(model.spec, name) for name in OBJECTIVE},
        "training": {"solver": model.solver, "n_iter": model.n_iter, "history": model.history},
        "formula": model.formula and _section(model.formula, FORMULA),
        "threshold": model.threshold,
        "checks": model.checks,
        "pictures": model.pictures,
        "parts": list(map(document, model.parts)),
    }


def model_of(doc: Document) -> Model:
    given, training, statistics = doc["input"], doc["training"], doc["statistics"]
    layout = Layout(
        tuple(given["shape"]), by_token=given["by_token"], origin=json.loads(given["origin"])
    )
    if given["columns"]:
        from fewfire.data.columns import Column, Columns

        columns = [Column(*_values(column, COLUMN)) for column in given["columns"]]
        layout = Columns(
            layout.shape, columns, *_values(given, ("missing", "has_names", "default_missing"))
        )
    schema = Schema(
        layout,
        Scaling(*_values(doc["scaling"], SCALING)),
        doc["classes"] and np.array(doc["classes"]["values"], doc["classes"]["type"]),
        statistics and Moments(*_values(statistics, STATISTICS)),
        (targets := doc["targets"])
        and Schema(
            layout_of(tuple(targets["shape"]), targets["names"]),
            Scaling(*_values(targets["scaling"], SCALING)),
        ),
        doc["series"] and _series_of(doc["series"]),
    )
    network = Network(
        list(map(_layer_of, doc["layers"])),
        doc["code_layer"],
        doc["bypass"] and _layer_of(doc["bypass"]),
    )
    spec = Spec(_settings_of(doc), (), (), **{name: doc["objective"][name] for name in OBJECTIVE})
    kind = MODELS[doc["estimator"]]
    if kind is Detector and doc["pictures"]:
        kind = Inspector
    elif schema.series and schema.series.windows:
        kind = Monitor
    return kind(
        schema,
        spec.for_network(network),
        network,
        training["history"],
        training["n_iter"],
        training["solver"],
        list(map(model_of, doc["parts"])),
        doc["formula"] and Formula(*_values(doc["formula"], FORMULA)),
        doc["threshold"],
        *_values(doc, ["checks", "pictures"]),
    )


def _series_document(series: Series) -> Document:
    document = {"clock": _section(series.clock, CLOCK), "windows": None}
    if windows := series.windows:
        baseline = _section(windows.baseline, BASELINE)
        baseline["calendar"] = _section(windows.baseline.calendar, CALENDAR)
        document["windows"] = _section(windows, WINDOWS) | {"baseline": baseline}
    return document | {"drifting": series.drifting, "remarks": series.remarks}


def _series_of(doc: Document) -> Series:
    series = Series(Clock(*_values(doc["clock"], CLOCK)), doc["drifting"], doc["remarks"])
    if windows := doc["windows"]:
        calendar = Calendar(*_values(windows["baseline"]["calendar"], CALENDAR))
        baseline = Baseline(*_values(windows["baseline"] | {"calendar": calendar}, BASELINE))
        series.windows = Windows(*_values(windows | {"baseline": baseline}, WINDOWS))
    return series


def _layer_of(fields: Document) -> Layer:
    """Each kind of layer has a field that no other has."""
    return next((kind for name, kind in LAYERS.items() if name in fields), Layer).of(**fields)


def classes_document(classes: Array) -> Document:
    values = classes.view(np.int64) if classes.dtype.kind in "mM" else classes
    return {
        "values": values.tolist(),
        "type": "O" if classes.dtype.kind == "T" else classes.dtype.str,
    }


def _section(part: Any, names: Any) -> Document:
    return {name: getattr(part, own.name) for name, own in zip(names, fields(part), strict=True)}


def _values(section: Document, names: Any) -> list[Any]:
    return [_as_numpy(section[name]) for name in names]


def _as_numpy(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], torch.Tensor):
        return [it.numpy() for it in value]
    return value.numpy() if isinstance(value, torch.Tensor) else value


def _settings_document(value: Any) -> Any:
    """Leave out what only means something in this process."""
    if isinstance(value, settings.RunSettings):
        given = {n: _settings_document(it) for n, it in settings.parameters(value).items()}
        return {"estimator": value.kind, "parameters": given}
    if isinstance(value, Model):
        return {"frozen": document(value)}
    if isinstance(value, list | tuple):
        return type(value)(map(_settings_document, value))
    if isinstance(value, np.random.RandomState):
        return None
    return str(value) if isinstance(value, torch.device) else np.asarray(value).tolist()


def _settings_of(node: Any) -> Any:
    match node:
        case {"estimator": kind, "parameters": given}:
            return settings.KINDS[kind](**{name: _settings_of(it) for name, it in given.items()})
        case {"frozen": doc}:
            return model_of(doc)
    return type(node)(map(_settings_of, node)) if isinstance(node, list | tuple) else node
