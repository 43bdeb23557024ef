"""MNIST for the examples: from the folder named on the command line, else from OpenML."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import fetch_openml

import fewfire as ff


def load():
    """Return the training images and labels, then the test ones. Pixels are in [0, 1]."""
    if len(sys.argv) > 1:
        names = "images-idx3", "labels-idx1"
        X, y = (
            np.concatenate([read(f"{part}-{name}-ubyte") for part in ("train", "t10k")])
            for name in names
        )
    else:
        X, y = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    X, y = X.reshape(-1, 784).astype(np.float32) / 255, y.astype(int)
    return X[:60_000], y[:60_000], X[60_000:], y[60_000:]


def read(name):
    path = Path(sys.argv[1]) / name
    return ff.read(path if path.exists() else f"{path}.gz")
