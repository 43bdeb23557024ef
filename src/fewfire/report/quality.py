"""The report's figures and charts."""

import base64
import io
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from fewfire.model.reconstructor import Metrics, Reconstructor
from fewfire.plot import history, reconstructions
from fewfire.plot.charts import activity, scaled_rows, spread_rows
from fewfire.report.gallery import picture_shape

#: PCA is fitted to at most this many values.
PCA_VALUES = 16_000_000


def quality(model: Reconstructor, X: Any, metrics: Metrics) -> dict[str, str]:
    n_units, k = len(metrics.firing_frequencies), model.spec.k
    rows = scaled_rows(model, spread_rows(X, max(500, PCA_VALUES // model.schema.width))[0])
    size, explained = k or n_units, 1.0
    if size < min(rows.shape) and rows.var(0).any():
        explained = PCA(size, random_state=0).fit(rows).explained_variance_ratio_.sum()
    return {
        "Variance explained": f"{metrics.explained_variance:.1%}",
        f"PCA with {min(size, rows.shape[1]):,} components": f"{explained:.1%}",
        "Mean squared error": f"{metrics.mean_squared_error:.3g}",
        "Active units a row": f"{metrics.active_units:.1f} of {n_units:,}",
        "Units that never fire": f"{metrics.dead_share:.1%}",
    }


def charts(model: Reconstructor, X: Any, metrics: Metrics) -> dict[str, str]:
    """Return each chart's title and its picture as a data address."""
    drawings: dict[str, Callable[[Axes], Any]] = {}
    if model.history:
        drawings["Training"] = lambda ax: history(model, ax=ax)
    drawings["Sparsity"] = lambda ax: activity(model, metrics, ax)
    if shape := picture_shape(model, X):
        drawings["Reconstructions"] = lambda ax: reconstructions(model, X, n=7, shape=shape, ax=ax)
    pictures = {}
    for title, draw in drawings.items():
        figure, buffer = Figure(figsize=(4.6, 3), layout="constrained"), io.BytesIO()
        draw(figure.subplots())
        figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
        pictures[title] = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    return pictures
