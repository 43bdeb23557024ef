"""Pictures of a model. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from fewfire.plot.charts import code_map, history, mean_activations
from fewfire.plot.grids import filters, reconstructions, top_inputs

__all__ = ["code_map", "filters", "history", "mean_activations", "reconstructions", "top_inputs"]
