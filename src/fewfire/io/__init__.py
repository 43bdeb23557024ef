"""Files to and from arrays, frames and tensors. Knows no model."""
