"""Finding outliers beside PyOD and scikit-learn, and denoising pictures beside non-local means."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from timing import Results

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


def pictures(folder, seeds):
    """Train on scikit-learn's two photographs; restore scikit-image's at noise 25/255."""
    from skimage import data, restoration

    sigma, rng = 25 / 255, np.random.default_rng(0)
    for colour in False, True:
        photos = [photo / 255 for photo in load_sample_images().images]
        tests = [photo / 255 for photo in (data.astronaut(), data.coffee(), data.chelsea())]
        if not colour:
            photos, tests = (
                [p.mean(2) for p in photos],
                [data.camera() / 255, *(p.mean(2) for p in tests)],
            )
        patches = ff.images.vary_patches(ff.images.sample_patches(photos, 8, 100_000, 0), 0)
        models = [
            ff.DenoisingAutoencoder(noise_level=sigma, random_state=seed).fit(patches)
            for seed in seeds
        ]
        options = {
            "patch_size": 5,
            "patch_distance": 6,
            "sigma": sigma,
            "channel_axis": -1 if colour else None,
        }
        methods = [("fewfire", partial(ff.images.denoise, model)) for model in models] + [
            (
                f"non-local means, h={h}σ",
                partial(restoration.denoise_nl_means, h=h * sigma, **options),
            )
            for h in (0.4, 0.6, 0.8)
        ]
        results = Results()
        noisy = [clean + rng.normal(0, sigma, clean.shape) for clean in tests]
        for name, restore in methods:
            began = time.perf_counter()
            errors = [
                np.mean((restore(image) - clean) ** 2)
                for image, clean in zip(noisy, tests, strict=True)
            ]
            results[name].append((time.perf_counter() - began, -10 * np.log10(errors).mean()))
        results.show(f"mean PSNR, {'colour' if colour else 'grey'}")
