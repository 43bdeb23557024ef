"""The mathematics, on torch alone. Each part states its value beside its derivative."""
