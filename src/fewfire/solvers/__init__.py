"""Ways to minimise an objective, and the one loop that drives them."""
