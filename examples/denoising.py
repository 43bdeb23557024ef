"""Géron's denoisers: 300-150-300 ReLU units, Adam at 0.01 for 10 epochs."""

import mnist
import numpy as np

import fewfire as ff

X, _, X_test, _ = mnist.load()
for noise, level in ("gaussian", 1.0), ("dropout", 0.3):
    model = ff.DenoisingAutoencoder(
        hidden=(300, 150),
        activation="relu",
        output="linear",
        noise=noise,
        noise_level=level,
        solver="adam",
        learning_rate=0.01,
        max_iter=10,
        random_state=0,
    ).fit(X)
    error = np.mean((model.reconstruct(model.corrupt(X_test)) - X_test) ** 2)
    print(f"{noise}: test MSE from noisy input {error:.4f}")
