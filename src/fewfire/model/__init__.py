"""A model is a schema and a network: what it computes, how it is described, and its file."""
