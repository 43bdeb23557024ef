"""``fewfire train``."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import fewfire as ff
from fewfire.cli import files
from fewfire.cli.files import say
from fewfire.errors import FewfireError
from fewfire.estimators.describing import facts
from fewfire.io import reading
from fewfire.io.atomic import require_writable
from fewfire.io.matrices import is_on_disk
from fewfire.settings import ReadOptions
from fewfire.solvers.ranks import Ranks

Given = dict[str, Any]


@dataclass
class Files:
    data: Path
    output: Path
    checkpoint: Path | None
    options: ReadOptions


def train(
    paths: Files,
    network: Given,
    tuning: Given,
    stack: bool,
    labels: str | None,
    patches: tuple[int, int] | int | None,
) -> None:
    _model(network, tuning, stack, None if labels is None else 0)  # Refuses bad flags at once.
    files.require_distinct(
        paths.output, paths.data, Path(labels) if labels and Path(labels).is_file() else None
    )
    if Ranks.join().leads:
        require_writable(paths.output)
    if isinstance(patches, tuple):
        if labels:
            raise FewfireError("--patch cannot be used with --labels, which label whole pictures.")
        rows = _patches(paths, *patches, network.get("random_state"))
        if {"noise", "noise_level"} & set(network) and 0 <= rows.min() <= rows.max() <= 1:
            rows = ff.images.vary_patches(rows, network.get("random_state") or 0)
    else:
        rows = files.rows_of(files.read(paths.data, paths.options))
    arguments: tuple[Any, ...] = (rows,)
    if labels is not None:
        network = dict(network)
        rows, arguments = _labelled(rows, labels, network)
    files.describe_columns(rows, network)
    model = _model(network, tuning, stack, None if labels is None else len(arguments[1]))
    began = time.perf_counter()
    try:
        model.fit(*arguments, checkpoint=paths.checkpoint)
    except KeyboardInterrupt:
        _keep_interrupted(model, paths)
        raise
    seconds = time.perf_counter() - began
    model.save(paths.output)
    files.print_facts(facts(model))
    say(f"Trained on {rows.shape[0]:,} rows in {seconds:.1f} s. Wrote {paths.output}.")


def _model(network: Given, tuning: Given, stack: bool, n_labels: int | None) -> Any:
    classifies = n_labels is not None
    running = {
        name: network[name] for name in ("device", "random_state", "verbose") if name in network
    }
    if "dropout" in tuning and not classifies:
        raise FewfireError("--dropout is for --labels. For noisy inputs, give --noise dropout.")
    if tuning and not (stack or classifies):
        raise FewfireError("--fine-tune and --no-fine-tune are for --stack or --labels.")
    if classifies and not (stack or {"sparsity", "noise"} & set(network)):
        network = ff.AutoencoderClassifier.default_encoder(n_labels or 0).get_params() | network
    # The penalty's own flags say plainly enough that a penalty is wanted, and likewise for noise.
    if "sparsity" not in network and {"sparsity_target", "sparsity_weight", "k"} & set(network):
        network = {"sparsity": "topk" if "k" in network else "kl", **network}
    if "noise_level" in network:
        network = {"noise": "gaussian", **network}
    model: Any = ff.Autoencoder(**network)
    model._check_parameters()
    if stack:
        if network.get("hidden", "auto") == "auto":
            raise FewfireError("--stack needs the widths, such as --hidden 200,100.")
        inner = {k: v for k, v in network.items() if k not in ("ignore", "categorical", "missing")}
        layers = [
            ff.Autoencoder(**inner if index else network).set_params(hidden=int(width))
            for index, width in enumerate(np.atleast_1d(network["hidden"]))
        ]
        model = ff.StackedAutoencoder(
            layers, tuning.get("fine_tune", True) and not classifies, **running
        )
    return ff.AutoencoderClassifier(model, **tuning, **running) if classifies else model


def _patches(paths: Files, size: int, count: int, seed: int | None) -> Any:
    from fewfire.io.pictures import Pictures

    found = reading.pictures_at(paths.data)
    images = Pictures(found) if found else files.rows_of(files.read(paths.data, paths.options))
    # Unless seeded otherwise, a resumed run and every other process must find the same patches.
    return ff.images.sample_patches(images, size, count, seed or 0)


def _labelled(rows: Any, source: str, network: Given) -> tuple[Any, tuple[Any, ...]]:
    """Return the features, and the arguments of the classifier's fit."""
    from fewfire.estimators.columns import positions, without_markers
    from fewfire.io.labels import read_labels, split_labels

    is_table = hasattr(rows, "columns")
    if Path(source).is_file() and not (is_table and source in rows.columns):
        labels = read_labels(Path(source), rows.shape[0])
    elif not is_table:
        raise FewfireError(f"--labels names {source}, but there is no such file.")
    else:
        (index,) = positions(rows, source, "--labels")
        labels = without_markers(rows.iloc[:, [index]], network.get("missing") or []).iloc[:, 0]
        # Positions count the label column, which is about to go: name the columns instead.
        for flag in "ignore", "categorical":
            chosen = [i for i in positions(rows, network.get(flag), flag) if i != index]
            network[flag] = [str(rows.columns[i]) for i in chosen] or None
        rows = rows.drop(columns=rows.columns[index])
    known, values = split_labels(labels)
    say(f"{known.sum():,} rows have a label, and {(~known).sum():,} do not.")
    if known.all():
        return rows, (rows, values)
    rows = np.asarray(rows) if is_on_disk(rows) else rows
    return rows, (rows[known], values, rows[~known])


def _keep_interrupted(model: Any, paths: Files) -> None:
    """A half-trained model must not take the place of a finished one."""
    kept = []
    if model.__sklearn_is_fitted__():
        path = paths.output
        path = path.with_name(f"{path.stem}.interrupted{path.suffix}") if path.exists() else path
        model.save(path)
        kept.append(f"The model so far is in {path}.")
    if paths.checkpoint:
        kept.append(f"Run the same command to carry on from {paths.checkpoint}.")
    say(" ".join(["Interrupted.", *kept]))
