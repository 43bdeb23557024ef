"""Charts: the course of training, and the code's sparsity."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter, MaxNLocator

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.model.metrics import Metrics
from fewfire.model.model import Fitted, Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.plot.canvas import axes
from fewfire.settings import TARGETED

#: What a history has besides the objective and its terms.
_NOT_TERMS = "step", "epoch", "mean_activation", "active_units", "dead_share"


class _PlainMinors(LogFormatter):
    """Labels the ticks that a logarithmic axis would, but as 0.6 and not 6 × 10⁻¹."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def history(model: Fitted, *names: str, ax: Axes | None = None) -> Axes:
    """Draw these entries of ``history_``; by default, the objective and each of its terms."""
    model, ax = model.as_model(), axes(ax, 5.5, 3.6)
    if unknown := set(names) - set(model.history):
        raise FewfireError(f"The history has {list(model.history)}, not {unknown.pop()!r}.")
    terms = (name for name, it in model.history.items() if name not in _NOT_TERMS and max(it) > 0)
    curves = {name: model.history[name] for name in names or terms}
    if curves.get("objective") == curves.get("loss"):
        curves.pop("objective", None)
    for name, values in curves.items():
        marker = "." * (len(values) < 20)
        ax.plot(model.history["step"], values, marker=marker, label=name.replace("_", " "))
    is_positive = bool(curves) and not set(names) & set(_NOT_TERMS)
    ax.set(xlabel="step", yscale="log" if is_positive else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if is_positive:
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(_PlainMinors(labelOnlyBase=False))
    if curves:
        ax.legend(loc="upper right", fontsize="small", framealpha=0.9)
    return ax


def mean_activations(model: Fitted, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the histogram of the units' mean activations on ``X``, against the target.

    For the top-k family it is of how often the units fire, against k / units.
    """
    model = Reconstructor.of(model)
    return activity(model, model.metrics(X), axes(ax, 5.5, 3.6))


def activity(model: Model, metrics: Metrics, ax: Axes) -> Axes:
    target: float | None
    if k := model.spec.k:
        shares, target = metrics.firing_frequencies, k / len(metrics.firing_frequencies)
        alive = shares[shares > 0]
        ax.hist(alive, np.geomspace(alive.min(initial=target) / 1.1, 1, 50).tolist())
        ax.set(xscale="log", xlabel="share of rows on which a unit fires")
    else:
        means = metrics.mean_activations
        target = model.spec.sparsity_target if model.spec.sparsity in TARGETED else None
        ax.hist(means, 60, range=(min(0, means.min()), max(means.max(), 2 * (target or 1e-9))))
        ax.set_xlabel("mean activation")
        ax.xaxis.set_major_locator(MaxNLocator(5))
    if target:
        ax.axvline(target, color="black", linestyle="--", label="target")
        ax.legend(frameon=False)
    ax.set_ylabel("units")
    return ax


def scaled_rows(model: Model, X: Any) -> Array:
    """Return rows as the network sees them, with the mean in each gap."""
    job = model.inference(X)
    return job.map(job.filled)


def spread_rows(model: Model, X: Any, most: int) -> tuple[Any, Array, int]:
    """Return some rows from all over ``X``, their numbers, and how many it has."""
    layout = model.schema.layout
    X = layout.by_row(layout.intake(X))
    numbers = np.sort(np.random.default_rng(0).permutation(X.shape[0])[:most])
    return X[numbers], numbers, X.shape[0]
