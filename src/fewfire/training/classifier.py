"""Pretraining an encoder, fitting a softmax to its codes, and fine-tuning both."""

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from fewfire import settings
from fewfire.data.layout import intake, joined
from fewfire.data.schema import Dataset
from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array, as_tensor, is_on_disk
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.model.pooler import Pooler
from fewfire.model.reconstructor import Reconstructor
from fewfire.settings import (
    AutoencoderSettings,
    ClassifierSettings,
    DenoisingSettings,
    PatchSettings,
    chosen,
)
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.training import patchwise
from fewfire.training.encoder import Encoding, first_rows, fit_encoder
from fewfire.training.identity import checkpoint_for
from fewfire.training.resolve import child, draw_seed
from fewfire.training.shrinkage import N_FOLDS, folds_of
from fewfire.training.softmax import Features, fit_softmax
from fewfire.training.train import Keep
from fewfire.training.tuning import Calibration, fine_tuned, log_loss, logits_of

#: With this many labels, the default encoder gains little from more than one epoch, and the
#: classifier little from the labels that it was checked on.
MANY_LABELS = 20_000
#: Fine-tuning is checked on about this many labels, in as many folds as that takes; and on no more
#: than the second number.
FEWEST_CHECKED, MOST_CHECKED = 150, 1000
#: With fewer labels than this, fine-tuning only loses to the softmax on a table's columns and
#: codes.
TUNABLE_TABLE = 1000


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
    if len(y) != X.shape[0]:
        raise FewfireError(
            f"There are inconsistent numbers of samples: {X.shape[0]} and {len(y)} labels."
        )
    given, both = DenoisingSettings() if s.encoder is None else s.encoder, X
    if (is_blank := _unlabelled(s, y)).any():
        both = np.asarray(X) if is_on_disk(X) else X
        X, y = both[np.flatnonzero(~is_blank)], y[~is_blank]
    classes, labels = _classes(y)

    def labelled(encoder: Model) -> Dataset:
        return replace(encoder.schema, classes=classes, provisional=None).rows(X, labels)

    if isinstance(given, Pooler | PatchSettings) or _leaves_all_open(s):
        everything = partial(_with_unlabelled, both, X_unlabeled)
        found = patchwise.features(s, everything, X, labels, checkpoint)
        if found:
            return fit_softmax(s, found, labelled(found.encoder), keep=keep)
    if isinstance(given, Reconstructor):
        features = Features(given, given, [])
        place = checkpoint_for(checkpoint, s, given.schema.rows(X, labels))
    elif isinstance(given, Encoding):
        given = child(given, s, draw_seed(s.random_state))
        both, so_far = _with_unlabelled(both, X_unlabeled), list[Model]()
        rows = first_rows(given, both)
        place = checkpoint_for(checkpoint, s, replace(rows, labels=labels))
        try:
            suited, part = _suited(given, rows, len(labels)), place and place.part("encoder")
            encoder = fit_encoder(suited, both, rows, part, so_far.append, s.pretrain)
        except KeyboardInterrupt:
            for last in so_far[-1:]:
                fit_softmax(s, Features(last, last, []), labelled(last), True, keep=keep)
            raise
        is_widened = _is_open(given) and encoder.spec.activation == "relu" and not _is_pixels(rows)
        is_widened = is_widened and s.weight_decay == "auto"
        features = (
            Features.with_columns(encoder, rows) if is_widened else Features(encoder, encoder, [])
        )
        del both, rows  # The joined copy can be large.
    else:
        raise FewfireError(
            f"encoder must be an autoencoder, a stack or PatchFeatures, not {given!r}."
        )
    return _learnt(s, features, labelled(features.encoder), place, keep)


def _leaves_all_open(s: ClassifierSettings) -> bool:
    """Whether nothing is asked for that only an encoder with fine-tuning could give."""
    is_open = s.dropout == s.max_iter == s.learning_rate == "auto"
    return s.encoder is None and is_open and s.pretrain and not s.early_stopping


def _is_open(s: Encoding) -> bool:
    """Whether this is a denoiser whose shape is left to the classifier."""
    return (
        isinstance(s, AutoencoderSettings)
        and bool(s.noise)
        and not s.sparsity
        and str(s.hidden) == "auto"
    )


def _is_pixels(rows: Dataset) -> bool:
    return bool(rows.schema.layout.image_shape) or (
        rows.schema.scaling.method in (None, "pixels") and not rows.schema.scaling.category_sizes
    )


def _suited(s: Encoding, rows: Dataset, n_labels: int) -> Encoding:
    """Return a denoiser's settings, with what suits a classifier in place of "auto"."""
    if not isinstance(s, AutoencoderSettings) or s.sparsity or not s.noise:
        return s
    width, n_rows, is_pixels = rows.schema.width, rows.count() or 1, _is_pixels(rows)
    if s.noise == "gaussian":
        # The more pixels a picture has, the more of them say the same, and the more noise it bears.
        share = (width / 128) ** 0.25 if is_pixels else 0.5
        s = chosen(s, noise_level=share * rows.schema.scaling.typical_spread)
    if not _is_open(s):
        return s
    hidden = min(512, max(128, n_rows)) if is_pixels else 256
    n_seen = min(6e5 if is_pixels else 8e4, 1.5e11 / (width * hidden))
    epochs = min(math.ceil(n_seen / n_rows), 10 if width * hidden > 1e5 else 30)
    return chosen(s, hidden=hidden, max_iter=1 if n_labels >= MANY_LABELS else epochs)


def _learnt(
    s: ClassifierSettings, features: Features, rows: Dataset, place: Checkpoint | None, keep: Keep
) -> Model:
    """Fit the softmax, and fine-tune. Trials without some of the labels show what that is worth."""
    assert rows.labels is not None
    ranks, labels = Ranks.join(), rows.labels
    n_labels = ranks.count(len(labels)) // ranks.size
    is_optional = bool(features.blocks) and s.max_iter == s.learning_rate == "auto"

    def fixed(rows: Dataset, name: str, keep: Keep = id) -> Model:
        return fit_softmax(s, features, rows, False, place and place.part(name), keep)

    def tuned(rows: Dataset, name: str, keep: Keep = id) -> Model:
        start = fit_softmax(
            s, features, _some(rows), True, place and place.part(f"{name}-start"), keep
        )
        return fine_tuned(s, start, rows, place and place.part(name), keep)

    if not s.fine_tune or (is_optional and n_labels < TUNABLE_TABLE):
        return fixed(rows, "softmax", keep)
    if n_labels < 2 * N_FOLDS or not rows.is_in_memory:
        return tuned(rows, "whole", keep)
    order = np.random.default_rng(0).permutation(len(labels))
    folds, logits, checked = folds_of(as_tensor(labels[order])).numpy(), [], []
    for fold in range(min(N_FOLDS, math.ceil(FEWEST_CHECKED * N_FOLDS / n_labels))):
        unseen = rows.subset(out := order[folds == fold][:MOST_CHECKED])
        seen = rows.subset(np.setdiff1d(order, out))
        model = tuned(seen, f"trial{fold}", keep)
        logits.append(logits_of(model, unseen))
        checked.append(labels[np.sort(out)])
    (counts,) = ranks.total([as_tensor(np.bincount(labels, minlength=rows.schema.n_targets) * 1.0)])
    calibration = Calibration.fit(torch.cat(logits), np.concatenate(checked), counts)
    if is_optional:
        rival = logits_of(fixed(_some(seen), "rival"), unseen)
        if log_loss(calibration(logits[-1]), checked[-1]) > 0.95 * log_loss(rival, checked[-1]):
            return fixed(rows, "softmax", keep)
    return calibration.applied(model if n_labels >= MANY_LABELS else tuned(rows, "whole", keep))


def _some(rows: Dataset) -> Dataset:
    """Return enough of the rows for a softmax that is only a start, or a rival."""
    if (n_rows := rows.matrix.shape[0]) <= 2 * MANY_LABELS or not rows.is_in_memory:
        return rows
    return rows.subset(np.random.default_rng(0).choice(n_rows, MANY_LABELS, replace=False))


def is_marked(y: Array) -> Array:
    """Return which labels are −1, scikit-learn's mark for none."""
    return np.array([label in (-1, "-1") for label in y.tolist()], bool)


def _unlabelled(s: ClassifierSettings, y: Array) -> Array:
    marked = is_marked(y)
    others = set(y[~marked].tolist()) if marked.any() else set()
    if s.unlabeled != "auto":
        return marked & (s.unlabeled is not None)
    if len(others) < 2 or any(str(label).startswith("-") for label in others):
        return np.zeros_like(marked)
    if others == {0, 1} and marked.mean() <= 0.5:
        raise FewfireError(
            "The labels are -1, 0 and 1, where -1 may be a class or mark rows without a label. "
            "Give unlabeled=None if it is a class, and unlabeled=-1 if not."
        )
    warnings.warn(
        f"The {marked.sum():,} rows labelled -1 were taken to have no label. Give unlabeled=-1 "
        "to confirm that, or unlabeled=None if -1 is a class.",
        FewfireWarning,
        stacklevel=2,
    )
    return marked


def _classes(y: Array) -> tuple[Array, Array]:
    """Return the different labels, and each row's place among them."""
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
    if len(classes) < 2:
        raise FewfireError(f"y has only {len(classes)} class; a classifier needs at least 2.")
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
