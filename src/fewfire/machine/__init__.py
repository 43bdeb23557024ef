"""The machine that a job runs on: its devices, its memory and its other processes."""
