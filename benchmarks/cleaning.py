"""Finding outliers beside PyOD and scikit-learn."""

import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import fewfire as ff


def pyod(train, test, seed):
    from pyod.models.auto_encoder import AutoEncoder

    return AutoEncoder(random_state=seed, verbose=0).fit(train).decision_function(test)


def neighbours(train, test, seed):
    scale = StandardScaler().fit(train).transform
    return NearestNeighbors().fit(scale(train)).kneighbors(scale(test))[0][:, -1]


def scored_by(kind):
    return lambda train, test, seed: -kind(random_state=seed).fit(train).score_samples(test)


def outliers(folder, seeds):
    detectors = {
        "fewfire": scored_by(ff.AutoencoderDetector),
        "PyOD AutoEncoder": pyod,
        "IsolationForest": scored_by(IsolationForest),
        "5 nearest neighbours": neighbours,
    }
    sets = {path.stem: dict(np.load(path)) for path in sorted(Path(folder).glob("anomaly/*.npz"))}
    pyod(*[np.random.default_rng(0).random((64, 3))] * 2, 0)  # Imports.
    # Seeds × sets × (with anomalies in training, without) × detectors × (seconds, AUC).
    runs = np.array([[_detected(it, detectors, seed) for it in sets.values()] for seed in seeds])
    print(f"ROC AUC, with anomalies in training and without: {', '.join(detectors)}")
    rows = dict(zip(sets, np.median(runs[..., 1], 0), strict=True))
    rows["mean"] = np.median(runs[..., 1].mean(1), 0)
    rows["seconds"] = np.median(runs[..., 0].sum(1), 0)
    for name, row in rows.items():
        print(f"{name:14}" + "".join(f"{it:9.3f}" for it in row.flat))


def _detected(data, detectors, seed):
    X, test, y, y_test = train_test_split(
        data["X"], data["y"], test_size=0.4, stratify=data["y"], random_state=seed
    )

    def run(detect, train):
        began = time.perf_counter()
        scores = detect(train, test, seed)
        return time.perf_counter() - began, roc_auc_score(y_test, scores)

    return [[run(detect, train) for detect in detectors.values()] for train in (X, X[y == 0])]
