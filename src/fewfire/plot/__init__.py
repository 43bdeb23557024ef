"""Pictures of a model. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from fewfire.plot.charts import history, mean_activations
from fewfire.plot.grids import filters, reconstructions, top_inputs
from fewfire.plot.maps import code_map
from fewfire.plot.timelines import timeline

__all__ = [
    "code_map",
    "filters",
    "history",
    "mean_activations",
    "reconstructions",
    "timeline",
    "top_inputs",
]
