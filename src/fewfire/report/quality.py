"""The report's figures and charts."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from sklearn.decomposition import PCA

from fewfire.data.layout import is_table
from fewfire.model.metrics import Metrics
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.plot import history, reconstructions
from fewfire.plot.charts import activity, scaled_rows, spread_rows
from fewfire.plot.maps import MAP_ROWS, scattered
from fewfire.report.addresses import chart
from fewfire.report.gallery import picture_shape

#: A shorter history is of a model that was computed more than trained.
FEWEST_POINTS = 10


def quality(model: Model, sample: Any, metrics: Metrics) -> dict[str, str]:
    figures = {
        "Variance explained": f"{metrics.explained_variance:.1%}",
        "In the typical row": f"{metrics.typical_explained_variance:.1%}",
    }
    size = (
        round(metrics.active_units)
        if model.spec.activation == "relu" and model.spec.sparsity
        else model.n_units
    )
    rows = scaled_rows(model, sample)
    if isinstance(model, Reconstructor) and 0 < size < min(rows.shape) and rows.var(0).any():
        explained = PCA(size, random_state=0).fit(rows).explained_variance_ratio_.sum()
        figures[f"PCA with {size:,} components"] = f"{explained:.1%}"
    figures["Mean squared error"] = f"{metrics.mean_squared_error:.3g}"
    if model.spec.sparsity:
        figures["Active units a row"] = f"{metrics.active_units:.1f} of {model.n_units:,}"
        figures["Units that never fire"] = f"{metrics.dead_share:.1%}"
    return figures


def charts(model: Model, X: Any, sample: Any, metrics: Metrics) -> dict[str, str]:
    """Return the title, and the picture as a data address, of each chart that suits the model."""
    drawings: dict[str, Callable[[Axes], Any]] = {}
    if len(model.history.get("step", ())) >= FEWEST_POINTS:
        drawings["Training"] = lambda ax: history(model, ax=ax)
    if model.spec.sparsity:
        drawings["Sparsity"] = lambda ax: activity(model, metrics, ax)
    if shape := picture_shape(model, X):
        drawings["Reconstructions"] = lambda ax: reconstructions(model, X, n=7, shape=shape, ax=ax)
    elif model.n_units > 1 and (is_table(X) or not model.spec.sparsity):
        codes = model.encode(spread_rows(model, sample, MAP_ROWS)[0])
        drawings["Map of the codes"] = lambda ax: scattered(codes, ax, alpha=0.6)
    return {title: chart(draw) for title, draw in drawings.items()}
