"""The benchmarks' data, from a folder laid out as docs/benchmarks.md describes."""

import gzip
import tempfile
from pathlib import Path

import numpy as np


def mnist(folder, part="train"):
    import fewfire as ff

    images = ff.read(Path(folder) / "mnist" / f"{part}-images-idx3-ubyte.gz")
    return images.reshape(len(images), -1).astype(np.float32) / 255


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
