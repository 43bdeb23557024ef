"""Charts: the course of training, the code's sparsity, and a map of the codes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from fewfire.data.layout import intake
from fewfire.io.matrices import Array
from fewfire.model.describing import round_name
from fewfire.model.model import Fitted, Model
from fewfire.model.reconstructor import Metrics, Reconstructor
from fewfire.plot.canvas import axes
from fewfire.settings import TARGETED

#: A map shows at most this many rows.
MAP_ROWS = 5000


def history(model: Fitted, *, ax: Axes | None = None) -> Axes:
    """Draw the objective and each of its terms against the iteration or epoch."""
    model, ax = model.as_model(), axes(ax, 5.5, 3.6)
    curves = {
        name: values
        for name, values in model.history.items()
        if name != "mean_activation" and max(values) > 0
    }
    if curves.get("objective") == curves.get("loss"):
        curves.pop("objective", None)
    for name, values in curves.items():
        ax.plot(
            range(1, len(values) + 1),
            values,
            marker="." * (len(values) < 20),
            label=name.replace("_", " "),
        )
    ax.set(
        xlabel=round_name(model),
        yscale="log" if curves else "linear",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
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


def code_map(model: Fitted, X: Any, y: Any = None, *, ax: Any = None) -> Any:
    """Draw the codes in two dimensions beside the rows' first two principal components.

    A wider code is shown by its own first two. ``y`` colours the points, and ``ax`` is a pair of
    axes, or one to divide in two.
    """
    if ax is None or isinstance(ax, Axes):
        whole = axes(ax, 9, 4.4)
        whole.set_axis_off()
        ax = [whole.inset_axes((left, 0, 0.48, 0.94)) for left in (0, 0.52)]
    model = model.as_model()
    rows, numbers = spread_rows(X, MAP_ROWS)
    codes = model.encode(rows)
    views = {
        "Codes": codes if isinstance(codes, np.ndarray) else codes.toarray(),
        "PCA": scaled_rows(model, rows),
    }
    labels = np.zeros(len(numbers)) if y is None else np.asarray(y)[numbers]
    classes, colours = np.unique(labels, return_inverse=True)
    for panel, (title, points) in zip(ax, views.items(), strict=True):
        flat = points if points.shape[1] <= 2 else PCA(2, random_state=0).fit_transform(points)
        palette = {"cmap": "tab10", "vmin": -0.5, "vmax": 9.5} if len(classes) <= 10 else {}
        dots = panel.scatter(flat[:, 0], flat[:, -1], c=colours, s=5, linewidths=0, **palette)
        panel.set(title=title, xticks=[], yticks=[])
    if 1 < len(classes) <= 10:
        handles = dots.legend_elements(num=None)[0]
        ax[1].legend(
            handles, map(str, classes), fontsize="small", loc="upper right", framealpha=0.9
        )
    return ax


def scaled_rows(model: Model, X: Any) -> Array:
    """Return rows as the network sees them, with the mean in each gap."""
    job = model.inference(X)
    return job.map(job.filled)


def spread_rows(X: Any, most: int) -> tuple[Any, Array]:
    """Return some rows from all over ``X``, and their numbers."""
    X = intake(X, may_hold_text=True)
    numbers = np.sort(np.random.default_rng(0).permutation(X.shape[0])[:most])
    return X[numbers], numbers
