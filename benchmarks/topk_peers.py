"""A top-k dictionary trained by SAELens and by eai-sparsify.

Each peer is built from the rows, and then offers a training step, an encoder and reconstruction.
"""

import time

import numpy as np
import torch
from timing import has_bfloat16

EPOCHS, BATCH, RATE = 3, 1024, 2e-3


class SaeLens:
    """SAELens's own trainer, with autocast and a decaying rate."""

    def __init__(self, rows, width, k, steps, batch=BATCH, compiled=False, rate=RATE):
        from sae_lens.config import SAETrainerConfig
        from sae_lens.training.sae_trainer import SAETrainer

        device = str(rows.device)
        self.sae = self.network(d_in=rows.shape[1], d_sae=width, k=k, device=device)
        self.sae.b_dec.data = rows.mean(0)
        if compiled:
            self.sae.training_forward_pass = torch.compile(self.sae.training_forward_pass)
        settings = SAETrainerConfig(
            total_training_samples=steps * batch,
            train_batch_size_samples=batch,
            lr=rate,
            lr_end=rate / 10,
            lr_decay_steps=steps // 2,
            autocast=has_bfloat16(device),
            device=device,
        )
        self.trainer = SAETrainer(settings, self.sae, iter(()))

    def network(self, **shape):
        from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig

        return TopKTrainingSAE(TopKTrainingSAEConfig(**shape))

    def step(self, batch):
        self.trainer.step(batch)
        self.trainer.n_training_steps += 1

    def encode(self, rows):
        return self.sae.encode(rows)

    def reconstruct(self, rows):
        return self.sae(rows)


class Sparsify:
    """sparsify's coder under its trainer's step, which itself accepts only a language model."""

    def __init__(self, rows, width, k, steps, batch=BATCH, rate=RATE, **more):
        from sparsify import SparseCoder, SparseCoderConfig

        config = SparseCoderConfig(num_latents=width, k=k, **more)
        self.sae = SparseCoder(rows.shape[1], config, rows.device)
        self.sae.b_dec.data = rows.mean(0)
        self.optimizer = torch.optim.Adam(self.sae.parameters(), rate, fused=True)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda step: min(1, 2 * (steps - step) / steps)
        )

    def step(self, batch):
        self.sae.set_decoder_norm_to_unit_norm()
        self.sae(batch).fvu.backward()
        self.sae.remove_gradient_parallel_to_decoder_directions()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.step()

    def encode(self, rows):
        return self.sae.encode(rows)

    def reconstruct(self, rows):
        return self.sae(rows).sae_out


def fit(peer, X, width, k, seed, device="cpu"):
    """Return the seconds that a peer trains for, and the peer."""
    torch.manual_seed(seed)
    rows, steps = torch.from_numpy(X).to(device), len(X) // BATCH
    model = peer(rows, width, k, EPOCHS * steps)
    began = time.perf_counter()
    for _ in range(EPOCHS):
        for chosen in torch.randperm(len(X), device=device)[: steps * BATCH].view(steps, BATCH):
            model.step(rows[chosen])
    model.sae.b_dec.sum().item()
    return time.perf_counter() - began, model


@torch.no_grad()
def reconstruct(model, X):
    batches = torch.from_numpy(X).to(model.sae.b_dec.device).split(BATCH)
    return np.concatenate([model.reconstruct(rows).float().cpu().numpy() for rows in batches])


@torch.no_grad()
def encode(model, X):
    for rows in torch.from_numpy(X).split(BATCH):
        model.encode(rows.to(model.sae.b_dec.device))
    model.sae.b_dec.sum().item()
