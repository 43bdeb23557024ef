"""Pretraining an encoder, fitting a softmax to its codes, and fine-tuning both."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fewfire import settings
from fewfire.data.layout import intake, joined
from fewfire.data.schema import Dataset, Schema
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.network.network import Network
from fewfire.settings import AutoencoderSettings, ClassifierSettings, DenoisingSettings, unless_auto
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.spec import Spec
from fewfire.training.encoder import Encoding, first_rows, fit_encoder
from fewfire.training.identity import checkpoint_for
from fewfire.training.resolve import child, draw_seed, planned
from fewfire.training.train import Keep, train

#: By default, fine-tuning goes on until it has seen about this many rows.
TUNING_ROWS = 450_000
#: With this many labels, the default encoder gains little from more than one epoch.
MANY_LABELS = 20_000


def default_encoder(n_labels: int) -> AutoencoderSettings:
    epochs = 1 if n_labels >= MANY_LABELS else "auto"
    return DenoisingSettings(hidden=512, noise_level=0.5, max_iter=epochs)


def fit(
    s: ClassifierSettings,
    X: Any,
    y: Array,
    X_unlabeled: Any = None,
    checkpoint: PathLike | None = None,
    keep: Keep = id,
) -> Model:
    settings.check(s)
    X = intake(X, may_hold_text=True)
    classes, labels = _classes(y, X.shape[0])
    given = default_encoder(len(labels)) if s.encoder is None else s.encoder

    def with_softmax(encoder: Model, place: Checkpoint | None, max_iter: int | str) -> Model:
        return _with_softmax(s, encoder, encoder.encode(X), classes, labels, place, max_iter, keep)

    if isinstance(given, Reconstructor):
        encoder: Model = given
        place = checkpoint_for(checkpoint, s, encoder.schema.rows(X, labels))
    elif isinstance(given, Encoding):
        given = child(given, s, draw_seed(s.random_state))
        both, so_far = _with_unlabelled(X, X_unlabeled), list[Model]()
        rows = first_rows(given, both)
        place = checkpoint_for(checkpoint, s, replace(rows, labels=labels))
        try:
            part = place and place.part("encoder")
            encoder = fit_encoder(given, both, rows, part, so_far.append, s.pretrain)
        except KeyboardInterrupt:
            if so_far:
                with_softmax(so_far[-1], None, 5)
            raise
        del both, rows  # The joined copy can be large.
    else:
        raise FewfireError(f"encoder must be an autoencoder or a stack of them, not {given!r}.")
    # Before fine-tuning the softmax need only be roughly right.
    model = with_softmax(encoder, place and place.part("softmax"), 10 if s.fine_tune else "auto")
    if not s.fine_tune:
        return model
    rows = model.schema.rows(X, labels)
    tuning = AutoencoderSettings(
        solver="adam",
        max_iter=unless_auto(s.max_iter, min(100, math.ceil(TUNING_ROWS / len(labels)))),
        learning_rate=unless_auto(s.learning_rate, 2e-3),
        early_stopping=s.early_stopping,
    )
    # The encoder's noise goes on, which is worth most when labels are few.
    level = encoder.spec.noise_level * min(1, (1000 / len(labels)) ** 0.18)
    spec = replace(model.spec, noise=encoder.spec.noise, noise_level=level, dropout=s.dropout)
    spec = planned(spec, tuning, rows, "Fine-tuning")
    return train(spec, rows, start=model, checkpoint=place and place.part("whole"), keep=keep)


def _with_softmax(
    s: ClassifierSettings,
    encoder: Model,
    codes: Any,
    classes: Array,
    labels: Array,
    checkpoint: Checkpoint | None,
    max_iter: int | str,
    keep: Keep,
) -> Model:
    def whole(softmax: Model) -> Model:
        depth = encoder.network.depth
        layers = [*encoder.network.layers[:depth], *softmax.network.layers]
        network = Network([layer.to(encoder.network.like, copy=True) for layer in layers], depth)
        schema = replace(encoder.schema, classes=classes, provisional=None)
        spec = softmax.spec.for_network(network)
        return replace(softmax, schema=schema, spec=spec, network=network, parts=[encoder])

    schema = replace(Schema.infer(codes[:1], AutoencoderSettings(scale=None)), classes=classes)
    rows, widths = Dataset(schema, codes, labels), (codes.shape[1], len(classes))
    spec = Spec(s, widths, (), output="softmax", loss="cross_entropy", weight_decay=s.weight_decay)
    plan = AutoencoderSettings(
        max_iter=max_iter, early_stopping=s.early_stopping and not s.fine_tune
    )
    spec = planned(spec, plan, rows, "Softmax")
    return whole(train(spec, rows, checkpoint=checkpoint, keep=lambda model: keep(whole(model))))


def _classes(y: Array, n_rows: int) -> tuple[Array, Array]:
    """Return the different labels, and each row's place among them."""
    if len(y) != n_rows:
        raise FewfireError(
            f"There are inconsistent numbers of samples: {n_rows} and {len(y)} labels."
        )
    values = set(y.tolist())
    if any(label is None or label != label or label in (np.inf, -np.inf) for label in values):
        raise FewfireError(
            "y contains NaN, None or infinity. Pass rows without a label as X_unlabeled."
        )
    if y.dtype.kind in "OSc" and not all(isinstance(label, str) for label in values):
        raise FewfireError(
            "Unknown label type: labels must be all text, all whole numbers or dates."
        )
    if y.dtype.kind == "f" and (y % 1).any():
        raise FewfireError("Unknown label type: continuous. A classifier needs discrete classes.")
    classes, labels = np.unique(y, return_inverse=True)
    Ranks.join().require_agreement(str(classes.tolist()), "classes")
    if len(classes) == 1:
        raise FewfireError("y has only 1 class; a classifier needs at least 2.")
    return classes, labels


def _with_unlabelled(X: Any, unlabelled: Any) -> Any:
    if unlabelled is None or not np.shape(unlabelled)[0]:
        return X
    unlabelled = intake(unlabelled, may_hold_text=True)
    if X.shape[1:] != unlabelled.shape[1:]:
        raise FewfireError(
            f"X_unlabeled has shape {unlabelled.shape}, which does not match X's {X.shape}."
        )
    return joined(X, unlabelled)
