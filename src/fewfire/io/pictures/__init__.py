"""Picture files: their pages at their own bit depth, and folders of them as one array."""
