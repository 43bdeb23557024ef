"""From settings and data to a model: `resolve` decides, `train` runs, and the rest compose them."""
