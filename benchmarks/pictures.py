"""Denoising beside BM3D, patch features beside k-means, and defects beside PCA and neighbours."""

import time
import warnings

import numpy as np
from inputs import archived, cifar
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import MiniBatchKMeans
from sklearn.datasets import load_sample_images
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import Results

import fewfire as ff


def by_bm3d(noisy, deviation):
    import bm3d

    return (bm3d.bm3d if noisy.ndim == 2 else bm3d.bm3d_rgb)(noisy, deviation)


def compared(title, pictures, level, methods):
    """Print each method's mean PSNR, and its mean seconds for a picture."""
    rng, results = np.random.default_rng(0), Results()
    noisy = [clean + rng.normal(0, level / 255, clean.shape) for clean in pictures]
    for name, restore in [*methods, ("BM3D", lambda it: by_bm3d(it, level / 255))]:
        began = time.perf_counter()
        errors = [
            np.mean((restore(a).clip(0, 1) - b) ** 2) for a, b in zip(noisy, pictures, strict=True)
        ]
        results[name].append(
            ((time.perf_counter() - began) / len(noisy), -10 * np.log10(errors).mean())
        )
    results.show(f"{title}, noise {level}")


def alone(seeds):
    """Each picture is all that its model learns from."""
    shipped = ff.ImageDenoiser(max_iter=0).fit(np.zeros((8, 8)))
    learning = [("fewfire", ff.ImageDenoiser(random_state=seed).fit_transform) for seed in seeds]
    return [*learning, ("fewfire, max_iter=0", shipped.transform)]


def grey(folder, name):
    return [picture / 255 for picture, _ in archived(folder, name)]


def photographs(folder, seeds):
    from skimage import data

    colour = [
        it[50:371, 80:561] / 255
        for it in (*load_sample_images().images, data.stereo_motorcycle()[0])
    ]
    for level in 15, 25, 50:
        compared("Set12", grey(folder, "set12"), level, alone(seeds))
        compared("colour", colour, level, alone(seeds))
    tissue = data.immunohistochemistry()[:320, :320]
    compared("microscope", [data.cell()[200:520, 230:550] / 255, tissue / 255], 25, alone(seeds))


def from_clean(folder, seeds):
    """Train on nine in ten of train400; the others are of the kind that BSD68 is."""
    pictures, methods = grey(folder, "train400"), []
    for seed in seeds:
        began, model = time.perf_counter(), ff.ImageDenoiser(clean=True, random_state=seed)
        model.fit([it for number, it in enumerate(pictures) if number % 10])
        print(f"trained in {time.perf_counter() - began:.0f} s")
        methods.append(("fewfire", model.transform))
    compared("held out", pictures[::10], 25, methods)
    compared("Set12, 481 × 321", [it[:321, :481] for it in grey(folder, "set12")[7:]], 25, methods)


def triangle_features(train, test, n_filters, seed):
    """Normalised and whitened 6 × 6 patches, k-means, the triangle code, and four quadrants."""

    def patches(pictures):
        rows = sliding_window_view(pictures, (6, 6, 3), (1, 2, 3)).reshape(-1, 108).astype("f")
        return (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 10)

    rng = np.random.default_rng(seed)
    sample = rng.permutation(patches(rng.permutation(train)[:1000]))[:100_000]
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    mean, whitening = sample.mean(0), (axes / np.sqrt(variances + 0.1) @ axes.T).astype("f")
    means = MiniBatchKMeans(n_filters, n_init=1, batch_size=4096, random_state=seed)
    centres = means.fit((sample - mean) @ whitening).cluster_centers_
    halves = np.stack([np.arange(27) < 14, np.arange(27) >= 14])
    quadrants = np.kron(halves, halves).astype("f")

    def encoded(pictures):
        white = (patches(pictures) - mean) @ whitening
        squares = white @ (-2 * centres.T) + (centres**2).sum(1) + (white**2).sum(1, keepdims=True)
        distances = np.sqrt(squares.clip(0, out=squares), out=squares)
        codes = (distances.mean(1, keepdims=True) - distances).clip(0)
        return (quadrants @ codes.reshape(len(pictures), 27 * 27, -1)).reshape(len(pictures), -1)

    return [
        np.concatenate([encoded(it[i : i + 4]) for i in range(0, len(it), 4)])
        for it in (train, test)
    ]


def patch_features(train, test, n_filters, seed):
    model = ff.PatchFeatures(n_filters, random_state=seed).fit(train)
    return model.transform(train), model.transform(test)


def features(folder, seeds):
    """The seconds are those of making the features. Each gets the better of two penalties."""
    (train, labels), (test, truth) = cifar(folder, "train"), cifar(folder, "test")

    def accuracy(known, new, alpha):
        with warnings.catch_warnings(action="ignore"):
            return (
                make_pipeline(StandardScaler(), LogisticRegression(alpha=alpha))
                .fit(known, labels)
                .score(new, truth)
            )

    for n_filters in 400, 1600:
        results = Results()
        for seed in seeds:
            for name, make in {"fewfire": patch_features, "k-means": triangle_features}.items():
                began, found = time.perf_counter(), make(train, test, n_filters, seed)
                taken = time.perf_counter() - began
                results[name].append((taken, max(accuracy(*found, it) for it in (500, 100))))
        results.show(f"accuracy, {n_filters} filters")


def flawed(picture, kind, other, rng):
    """Return a copy with a scratch, a piece of another texture, a blur or a stain."""
    import cv2

    picture, (y, x) = picture.copy(), rng.integers(10, 66, 2).tolist()
    spot = np.s_[y : y + 20, x : x + 20]
    if kind == 0:
        cv2.line(picture, (x, y), (x + 18, y + 14), int(picture.mean() + 2.5 * picture.std()))
    elif kind == 3:
        cv2.circle(picture, (x + 8, y + 8), 6, int(0.4 * picture.mean()), -1)
    else:
        picture[spot] = (other if kind == 1 else cv2.GaussianBlur(picture, (0, 0), 3))[spot]
    return picture


def by_patches(judge):
    """Return a peer that scores a picture by its oddest 3 × 3 neighbourhood of 8 × 8 patches."""
    from scipy.ndimage import uniform_filter

    def patches(pictures):
        windows = sliding_window_view(pictures, (8, 8), (1, 2))[:, ::4, ::4]
        return windows.reshape(-1, 64).astype("f"), windows.shape[:3]

    def scores(train, test, seed):
        known = np.random.default_rng(seed).permutation(patches(train)[0])[:20_000]
        rows, shape = patches(test)
        return uniform_filter(judge(known, rows).reshape(shape), (1, 3, 3)).max((1, 2))

    return scores


def defects(folder, seeds):
    """Pieces of a photograph's left are learnt, and half of those from its right are flawed."""
    from skimage import data
    from sklearn.decomposition import PCA
    from sklearn.metrics import roc_auc_score
    from sklearn.neighbors import NearestNeighbors

    def residuals(known, rows):
        pca = PCA(16).fit(known)
        return np.square(pca.inverse_transform(pca.transform(rows)) - rows).sum(1)

    methods = {
        "fewfire": lambda a, b, seed: (
            -ff.AutoencoderDetector(random_state=seed).fit(a).score_samples(b)
        ),
        "PCA": by_patches(residuals),
        "neighbours": by_patches(lambda a, b: NearestNeighbors().fit(a).kneighbors(b)[0][:, -1]),
    }
    for name, other in ("brick", "gravel"), ("grass", "gravel"), ("gravel", "brick"):
        results, pieces = Results(), sliding_window_view(getattr(data, name)(), (96, 96))
        for seed in seeds:
            rng = np.random.default_rng(seed)
            train = pieces[rng.integers(0, 416, 100), rng.integers(0, 160, 100)]
            test = pieces[rng.integers(0, 416, 80), rng.integers(256, 416, 80)]
            test[40:] = [
                flawed(it, i % 4, getattr(data, other)(), rng) for i, it in enumerate(test[40:])
            ]
            for method, score in methods.items():
                began, found = time.perf_counter(), score(train, test, seed)
                taken = time.perf_counter() - began
                results[method].append((taken, roc_auc_score(np.arange(80) >= 40, found)))
        results.show(f"ROC AUC, {name}")
