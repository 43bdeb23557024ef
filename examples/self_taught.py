"""UFLDL's self-taught learning: features from the digits 5-9 classify the digits 0-4."""

import mnist
import numpy as np
from sklearn.frozen import FrozenEstimator

import fewfire as ff

X, y, _, _ = mnist.load()
train, test = np.array_split(np.flatnonzero(y < 5), 2)

encoder = ff.SparseAutoencoder(
    hidden=200, sparsity_target=0.1, sparsity_weight=3, weight_decay=3e-3, random_state=0
).fit(X[y >= 5])


def classifier(decay):
    return ff.AutoencoderClassifier(
        FrozenEstimator(encoder), False, weight_decay=decay, random_state=0
    )


fitting, validation = train[:-3000], train[-3000:]
decay = max(
    [1e-4, 3e-5, 1e-5, 3e-6],
    key=lambda d: classifier(d).fit(X[fitting], y[fitting]).score(X[validation], y[validation]),
)
accuracy = classifier(decay).fit(X[train], y[train]).score(X[test], y[test])
print(f"weight decay {decay:g}, test accuracy {accuracy:.2%}")
