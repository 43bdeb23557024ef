"""The training jobs. Each times whole fits, and judges quality outside the library."""

import denoising_peers
import inputs
import numpy as np
import sparse_peers
import topk_peers
from timing import Results, seconds

import fewfire as ff

#: Units, target, sparsity weight and weight decay.
PATCHES, DIGITS = (25, 0.01, 3, 1e-4), (196, 0.1, 3, 3e-3)


def sparse_model(job, **more):
    names = "hidden", "sparsity_target", "sparsity_weight", "weight_decay"
    return ff.SparseAutoencoder(**dict(zip(names, job, strict=True)), **more)


def denoising_model(**more):
    shape = {"hidden": denoising_peers.WIDTHS[:2], "activation": "relu", "output": "linear"}
    return ff.DenoisingAutoencoder(**shape, noise="dropout", noise_level=0.3, **more)


def topk_model(sparsity="topk", **more):
    return ff.SparseAutoencoder(sparsity=sparsity, hidden=4096, k=16, **more)


def sparse_job(data, job, peers, seeds):
    results = Results()
    sparse_model(job, max_iter=2).fit(data(0))  # Imports, which no peer's time includes either.
    for seed in seeds:
        X, model = data(seed), sparse_model(job, random_state=seed)
        taken = seconds(model.fit, X)
        (W1, W2), (b1, b2) = model.coefs_, model.intercepts_
        runs = {"fewfire": (taken, [W1, b1, W2, b2])}
        runs |= {name: peer(X, *job, seed) for name, peer in peers.items()}
        for name, (taken, weights) in runs.items():
            exact = [part.astype(float) for part in weights]
            results[name].append((taken, sparse_peers.objective(exact, X.astype(float), *job[1:])))
    results.show("objective")


def fewest_epochs(make, X, measure, goal, seeds, results, Y=None):
    """Add the shortest fit whose median quality reaches ``goal``, and the default one."""

    def runs(epochs):
        models = [make(max_iter=epochs, random_state=seed) for seed in seeds]
        return [(seconds(model.fit, X, Y), measure(model)) for model in models], models[-1]

    make(max_iter=1).fit(X[:50_000], Y if Y is None else Y[:50_000])
    for epochs in range(1, 11):
        found, model = runs(epochs)
        if np.median(found, 0)[1] <= goal:
            break
    results[f"fewfire, max_iter={epochs}"] = found
    found, default = runs("auto")
    results[f"fewfire, default ({default.n_iter_} epochs)"] = found
    return model, default


def denoising_job(folder, peers, seeds):
    X, clean, results = inputs.mnist(folder), inputs.mnist(folder, "t10k"), Results()
    noisy = (clean * (np.random.default_rng(0).random(clean.shape) > 0.3) / 0.7).astype("f")
    for seed in seeds:
        for name, peer in peers.items():
            taken, restore = peer(X, seed)
            # fewfire's outputs are never negative where its data is not; the peers get that too.
            results[name].append((taken, np.mean((restore(noisy).clip(0) - clean) ** 2)))
    goal = min(np.median(runs, 0)[1] for runs in results.values())

    def error(model):
        return np.mean((model.reconstruct(noisy) - clean) ** 2)

    fewest_epochs(denoising_model, X, error, goal, seeds, results)
    results.show("test error, noisy input")


def topk_job(folder, seeds, device="cpu"):
    X, held_out = np.split(inputs.activations(folder), [300_000])
    results, encoding = Results(), Results()

    def unexplained(restored):
        return ((restored - held_out) ** 2).sum() / ((held_out - held_out.mean(0)) ** 2).sum()

    for seed in seeds:
        for name, peer in {"SAELens": topk_peers.SaeLens, "sparsify": topk_peers.Sparsify}.items():
            taken, model = topk_peers.fit(peer, X, 4096, 16, seed, device)
            results[name].append((taken, unexplained(topk_peers.reconstruct(model, held_out))))
            encoding[name].append((seconds(topk_peers.encode, model, X[:100_000]), 100_000))
    goal = min(np.median(runs, 0)[1] for runs in results.values())

    def measure(model):
        return unexplained(model.reconstruct(held_out))

    shortest, default = fewest_epochs(topk_model, X, measure, goal, seeds, results)
    for name in "batch_topk", "jumprelu":
        for seed in seeds:
            model = topk_model(name, max_iter=shortest.n_iter_, random_state=seed)
            results[f"fewfire, {name}"].append((seconds(model.fit, X), measure(model)))
    results.show("unexplained variance")
    dead = [model.evaluate(X).dead_share for model in (shortest, default)]
    print(f"dead units: {dead[0]:.2%}; by default {dead[1]:.2%}\nencoding:")
    encoding["fewfire"] = [(seconds(default.transform, X[:100_000]), 100_000) for _ in seeds]
    encoding.show("rows")
