"""Rows and their codes as points in a plane."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.decomposition import PCA

from fewfire.data.robust import ordinary
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor, is_sparse
from fewfire.model.model import Fitted
from fewfire.plot.canvas import axes
from fewfire.plot.charts import scaled_rows, spread_rows

#: A map shows at most this many rows, and its legend this many classes.
MAP_ROWS, MOST_CLASSES = 5000, 20
GREY = 0.75, 0.75, 0.75, 1.0


def code_map(model: Fitted, X: Any, y: Any = None, *, ax: Any = None) -> Any:
    """Draw the codes in two dimensions beside the rows' first two principal components.

    A wider code is shown by its own first two. Far outliers are drawn at the edge. ``y`` colours
    the points, and ``ax`` is a pair of axes, or one to divide in two.
    """
    model = model.as_model()
    rows, numbers, n_rows = spread_rows(model, X, MAP_ROWS)
    if y is not None and np.size(y) != n_rows:
        raise FewfireError(f"There are {np.size(y):,} values of y for {n_rows:,} rows.")
    if ax is None or isinstance(ax, Axes):
        whole, width = axes(ax, 9, 4.2), 0.48 if y is None else 0.41
        whole.set_axis_off()
        ax = [whole.inset_axes((left, 0, width, 0.94)) for left in (0, width + 0.03)]
    labels = None if y is None else np.asarray(y).reshape(n_rows)[numbers]
    colours, classes = _colours(labels)
    views = {"Codes": model.encode(rows), "PCA": scaled_rows(model, rows)}
    for panel, (title, points) in zip(ax, views.items(), strict=True):
        dots = scattered(points, panel, **colours)
        panel.set_title(title)
    if classes:
        marks = [Line2D([], [], color=it, marker="o", linestyle="") for it in classes.values()]
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
        for text in ax[1].legend(marks, list(classes), fontsize="small", **place).get_texts():
            text.set_parse_math(False)
    elif colours:
        ax[1].figure.colorbar(dots, cax=ax[1].inset_axes((1.04, 0, 0.05, 1)))
    return ax


def scattered(points: Any, ax: Axes, **colours: Any) -> Any:
    points = points.toarray() if is_sparse(points) else points
    if points.shape[1] > 2:
        usual = ordinary(as_tensor(points)).numpy()
        is_flat = len(usual) < 2 or not usual.var(0).any()
        points = points[:, :2] if is_flat else PCA(2, random_state=0).fit(usual).transform(points)
    points = points.clip(*_limits(points))
    ax.set(xticks=[], yticks=[])
    size = np.clip(12_000 / len(points), 5, 20)
    return ax.scatter(points[:, 0], points[:, -1], s=size, linewidths=0, **colours)


def _limits(values: Array) -> tuple[Array, Array]:
    low, high = np.nanquantile(values, [0.02, 0.98], axis=0, method="nearest")
    low, high = np.where(len(values) < 50, np.nanquantile(values, [0.1, 0.9], axis=0), [low, high])
    reach = np.where(high > low, high - low, np.inf) / 2
    return np.maximum(low - reach, np.nanmin(values, 0)), np.minimum(
        high + reach, np.nanmax(values, 0)
    )


def _colours(labels: Array | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the scatter's options; and for classes, each one's colour."""
    if labels is None:
        return {}, {}
    if labels.dtype.kind in "iuf":
        known = labels[np.isfinite(labels)]
        if (known % 1).any() or len(np.unique(known)) > MOST_CLASSES:
            low, high = _limits(known)
            shades = colormaps["viridis"].with_extremes(bad=GREY)
            return {
                "c": labels,
                "cmap": shades,
                "vmin": low,
                "vmax": high,
                "plotnonfinite": True,
            }, {}
    sortable = labels.astype(str) if labels.dtype == object else labels
    names, places, counts = np.unique(sortable, return_inverse=True, return_counts=True)
    shown = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
    palette = np.tile(GREY, (len(names), 1))
    palette[shown] = colormaps["tab10" if len(shown) <= 10 else "tab20"](np.arange(len(shown)))
    classes = {str(names[it]).removesuffix(".0")[:24]: palette[it] for it in shown}
    return {"c": palette[places]}, classes | ({"others": GREY} if len(names) > len(shown) else {})
