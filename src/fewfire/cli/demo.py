"""``fewfire demo``: edge detectors and a denoiser, from scikit-learn's two photographs."""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images

import fewfire as ff
from fewfire.io.atomic import replacing, require_writable
from fewfire.log import say


def run(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder / "filters.png")
    photographs = [photo.mean(2) / 255 for photo in load_sample_images().images]
    patches = ff.images.sample_patches(photographs, 8, 10_000, random_state=0)

    edges = ff.SparseAutoencoder(
        hidden=25, sparsity_target=0.01, sparsity_weight=3, weight_decay=1e-4, random_state=0
    )
    began = time.perf_counter()
    edges.fit(ff.images.normalize_patches(patches))
    say(f"Learnt 25 units from 10,000 patches of 8 × 8 in {time.perf_counter() - began:.1f} s.")
    edges.save(folder / "edges.safetensors")
    figure = Figure(figsize=(4, 4), layout="constrained")
    ff.plot.filters(edges, ax=figure.subplots())
    _save(figure, folder / "filters.png")

    clean = load_sample_images().images[0][60:316, 40:296] / 255
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    began, denoiser = time.perf_counter(), ff.ImageDenoiser(random_state=0)
    pictures = {"Clean": clean, "Noisy": noisy, "Denoised": denoiser.fit_transform(noisy)}
    say(
        f"Found noise of {denoiser.noise_level_:.3f} in one picture, where 0.1 was added, and took "
        f"it out in {time.perf_counter() - began:.1f} s."
    )
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for ax, (title, picture) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
        error = np.mean((picture - clean) ** 2)
        ax.imshow(picture.clip(0, 1))
        ax.set_title(f"{title}: {-10 * np.log10(error):.1f} dB" if error else title)
        ax.set_axis_off()
    _save(figure, folder / "denoised.png")


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=100)
    say(f"Wrote {path}.")
