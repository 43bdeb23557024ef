"""scikit-learn classes: they validate, encode columns, scale, choose, and call a solver."""
