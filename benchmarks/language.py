"""Nested dictionaries beside SAELens's, and transcoders beside sparsify's, on distilgpt2."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import topk_peers
import torch
from jobs import fewest_epochs
from timing import Results

import fewfire as ff

WIDTH, K, PREFIXES, N_ROWS, N_HELD_OUT = 4096, 32, (256, 1024), 150_000, 15_000


def collected(folder, site):
    """Return the third block's activations, and any targets: to train on, and held out."""
    cache = Path(tempfile.gettempdir()) / f"fewfire-distilgpt2-{site}"
    if not cache.exists():
        book = Path(folder) / "text" / "war_and_peace.txt.gz"
        ff.files.collect(
            "distilbert/distilgpt2", book, cache, 2, site, n_tokens=N_ROWS + N_HELD_OUT
        )
    shards = ff.read(cache)
    parts = [np.asarray(it) for it in (shards, shards.beside("targets")) if it is not None]
    return [it[:N_ROWS] for it in parts], [it[N_ROWS:] for it in parts]


def unexplained(found, wanted):
    return ((found - wanted) ** 2).sum() / ((wanted - wanted.mean(0)) ** 2).sum()


class Matryoshka(topk_peers.SaeLens):
    def __init__(self, *job, rate=2e-3):
        super().__init__(*job, rate=rate)

    def network(self, **shape):
        import sae_lens

        widths = [*PREFIXES, WIDTH]
        config = sae_lens.MatryoshkaBatchTopKTrainingSAEConfig(**shape, matryoshka_widths=widths)
        return sae_lens.MatryoshkaBatchTopKTrainingSAE(config)

    @torch.no_grad()
    def parts(self, X):
        """Return the codes, the atoms and the bias."""
        codes = torch.cat([self.sae.encode(it) for it in torch.from_numpy(X).split(1024)])
        atoms = torch.nn.functional.normalize(self.sae.W_dec, dim=1)
        return codes.numpy(), atoms.numpy(), self.sae.b_dec.detach().numpy()


class Transcoder(topk_peers.Sparsify):
    """Its rows are the inputs with the targets beside them. It starts as its trainer starts it."""

    def __init__(self, rows, *job, rate=4e-3):
        inputs, targets = rows.chunk(2, 1)
        super().__init__(targets, *job, rate=rate, transcode=True, skip_connection=True)
        self.sae.encoder.bias.data = -inputs.mean(0) @ self.sae.encoder.weight.data.T

    def step(self, batch):
        self.sae(*batch.chunk(2, 1)).fvu.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.step()


def by_prefix(codes, atoms, bias, X):
    return [unexplained(codes[:, :m] @ atoms[:m] + bias, X) for m in (*PREFIXES, len(atoms))]


def dictionary(**changes):
    return ff.SparseAutoencoder(**{"sparsity": "batch_topk", "hidden": WIDTH, "k": K} | changes)


def nested(folder, seeds):
    """Quality is the mean over the prefixes and the whole code."""
    ((X,), (held_out,)), results = collected(folder, "residual"), Results()

    def errors(model):
        bias = model.inverse_transform(np.zeros((1, len(model.directions_)), "f"))
        return by_prefix(model.transform(held_out), model.directions_, bias, held_out)

    for seed in seeds:
        taken, peer = topk_peers.fit(Matryoshka, X, WIDTH, K, seed)
        theirs = by_prefix(*peer.parts(held_out), held_out)
        results["SAELens"].append((taken, np.mean(theirs)))
    goal, make = np.median(results["SAELens"], 0)[1], partial(dictionary, nested=PREFIXES)
    shortest, default = fewest_epochs(make, X, lambda it: np.mean(errors(it)), goal, seeds, results)
    results.show("unexplained variance")
    alone = dictionary(hidden=PREFIXES[0], random_state=0).fit(X)
    print("by prefix: SAELens", np.round(theirs, 4), "fewfire", np.round(errors(shortest), 4))
    print("by default", np.round(errors(default), 4), f"alone {errors(alone)[0]:.4f}")
    steps = Results()
    for seed in seeds:
        for name, prefixes in {"fewfire, plain": None, "fewfire, nested": PREFIXES}.items():
            times, model = [], dictionary(nested=prefixes, max_iter=1, random_state=seed)
            model.fit(X, callback=lambda _, times=times: times.append(time.perf_counter()))
            steps[name].append((times[-1] - times[0], model.history_["step"][-1]))
    steps.show("steps")


def transcoder(folder, seeds):
    (training, (X, Y)), results = collected(folder, "mlp"), Results()
    for seed in seeds:
        taken, peer = topk_peers.fit(Transcoder, np.hstack(training), WIDTH, K, seed)
        results["sparsify"].append((taken, unexplained(topk_peers.reconstruct(peer, X), Y)))
    goal, make = np.median(results["sparsify"], 0)[1], partial(ff.Transcoder, WIDTH, K)

    def error(model):
        return unexplained(model.predict(X), Y)

    fewest_epochs(make, training[0], error, goal, seeds, results, training[1])
    results.show("unexplained variance")
