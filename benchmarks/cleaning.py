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
    sets = [dict(np.load(path)) for path in sorted(Path(folder).glob("anomaly/*.npz"))]
    pyod(sets[0]["X"][:64], sets[0]["X"][:64], 0)  # Imports.
    for clean in False, True:
        results = Results()
        for seed in seeds:
            splits = [
                train_test_split(s["X"], s["y"], test_size=0.4, stratify=s["y"], random_state=seed)
                for s in sets
            ]
            for name, detect in detectors.items():
                began = time.perf_counter()
                areas = [
                    roc_auc_score(y_test, detect(X[y == 0] if clean else X, test, seed))
                    for X, test, y, y_test in splits
                ]
                results[name].append((time.perf_counter() - began, np.mean(areas)))
        results.show("ROC AUC, clean" if clean else "ROC AUC, contaminated")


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
        began = time.perf_counter()
        patches = ff.images.vary_patches(ff.images.sample_patches(photos, 8, 100_000, 0), 0)
        model = ff.DenoisingAutoencoder(noise_level=sigma, random_state=0).fit(patches)
        print(f"{'colour' if colour else 'grey'}: trained in {time.perf_counter() - began:.1f} s")
        options = {
            "patch_size": 5,
            "patch_distance": 6,
            "sigma": sigma,
            "channel_axis": -1 if colour else None,
        }
        methods = {"fewfire": partial(ff.images.denoise, model)} | {
            f"non-local means, h={h}σ": partial(
                restoration.denoise_nl_means, h=h * sigma, **options
            )
            for h in (0.4, 0.6, 0.8)
        }
        results = Results()
        noisy = [clean + rng.normal(0, sigma, clean.shape) for clean in tests]
        for name, restore in methods.items():
            began = time.perf_counter()
            errors = [
                np.mean((restore(image) - clean) ** 2)
                for image, clean in zip(noisy, tests, strict=True)
            ]
            results[name].append((time.perf_counter() - began, -10 * np.log10(errors).mean()))
        results.show("mean PSNR")
