"""Tables as people save them. Cells are read as text, so that they can be written back unchanged."""
