"""Tables as people save them. Cells are read as text, to be written back unchanged."""
