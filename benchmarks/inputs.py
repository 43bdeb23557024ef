"""The benchmarks' data, from a folder laid out as docs/benchmarks.md describes."""

import gzip
import io
import tarfile
import tempfile
from pathlib import Path

import numpy as np


def mnist(folder, part="train"):
    import fewfire as ff

    images = ff.read(Path(folder) / "mnist" / f"{part}-images-idx3-ubyte.gz")
    return images.reshape(len(images), -1).astype(np.float32) / 255


#: Each mixed table's label. The defaults were tuned on the first four.
LABELS = {
    "churn": "churn",
    "credit": "Status",
    "college": "Private",
    "loans": "term",
    "sacramento": "type",
    "stackoverflow": "Remote",
}


def mixed_tables(folder):
    """Yield each table's name, its numbers and its texts of few values, and its label."""
    import pandas as pd

    for name, label in LABELS.items():
        table = pd.read_csv(Path(folder, "mixed", f"{name}.csv"))
        texts = table.select_dtypes(exclude="number").astype(object)
        yield (
            name,
            table.select_dtypes("number").astype(float).join(texts.loc[:, texts.nunique() <= 200]),
            label,
        )


def archived(folder, name):
    """Return the pictures in an archive, each with its path there."""
    from PIL import Image

    with tarfile.open(Path(folder, "pictures", f"{name}.tar.gz")) as archive:
        files = {it.name: archive.extractfile(it).read() for it in archive if it.isfile()}
    return [
        (np.array(Image.open(io.BytesIO(files[name]))), Path(name))
        for name in sorted(files)
        if name.endswith((".jpg", ".png"))
    ]


def cifar(folder, part=None):
    found = [it for it in archived(folder, "cifar10") if part in (None, *it[1].parts)]
    names = [path.parent.name for _, path in found]
    return np.stack([picture for picture, _ in found]), np.unique(names, return_inverse=True)[1]


def picture_sets(folder):
    """Yield the name, pictures and labels of sets other than MNIST."""
    from sklearn.datasets import load_digits

    import fewfire as ff

    yield "8 × 8 digits", load_digits().images, load_digits().target
    yield "CIFAR-10", *(it[::2] for it in cifar(folder))
    if (fashion := Path(folder, "fashion")).exists():
        yield (
            "Fashion-MNIST",
            *(ff.read(fashion / f"t10k-{it}-ubyte.gz") for it in ("images-idx3", "labels-idx1")),
        )


def patches(seed):
    from sklearn.datasets import load_sample_images

    from fewfire import images

    photographs = [photo.mean(2) / 255 for photo in load_sample_images().images]
    sampled = images.sample_patches(photographs, 8, 10_000, random_state=seed)
    return images.normalize_patches(sampled.reshape(len(sampled), -1)).astype(np.float32)


def activations(folder, count=320_000):
    """Return all-MiniLM-L6-v2's third-layer activations for the tokens of a book, in order."""
    cache = Path(tempfile.gettempdir()) / f"fewfire-activations-{count}.npy"
    if not cache.exists():
        import torch
        from transformers import AutoModel, AutoTokenizer

        name = "sentence-transformers/all-MiniLM-L6-v2"
        with gzip.open(Path(folder) / "text" / "war_and_peace.txt.gz", "rt") as book:
            tokens = AutoTokenizer.from_pretrained(name)(book.read(), verbose=False).input_ids
        model = AutoModel.from_pretrained(name, num_hidden_layers=3)
        with torch.inference_mode():
            passages = torch.tensor(tokens[:count]).view(-1, 128)
            rows = [model(part).last_hidden_state.flatten(0, 1) for part in passages.split(20)]
        np.save(cache, torch.cat(rows).numpy())
    return np.load(cache)
