"""Wide codes of which few units fire: their selection, their products and their GPU kernels."""
