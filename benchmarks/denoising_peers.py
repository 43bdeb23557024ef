"""A 300-150-300 dropout denoiser as users of PyTorch and Keras write it: 10 epochs at batch 150.

Each peer returns its seconds and a function from noisy rows to restored ones.
"""

import os
import time
from itertools import pairwise

import numpy as np
import torch
from timing import has_bfloat16
from torch import nn

WIDTHS, DROPOUT, EPOCHS, BATCH, RATE = (300, 150, 300), 0.3, 10, 150, 2e-3


def with_torch(X, seed, device="cpu"):
    torch.manual_seed(seed)
    widths = [X.shape[1], *WIDTHS, X.shape[1]]
    layers = [part for shape in pairwise(widths) for part in (nn.Linear(*shape), nn.ReLU())]
    model = nn.Sequential(nn.Dropout(DROPOUT), *layers[:-1]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    steps = EPOCHS * -(-len(X) // BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.05 * steps), (steps - step) / (0.95 * steps))
    )
    began = time.perf_counter()
    rows = torch.from_numpy(X).to(device)
    for _ in range(EPOCHS):
        for chosen in torch.randperm(len(rows), device=device).split(BATCH):
            batch = rows[chosen]
            with torch.autocast(device, torch.bfloat16, has_bfloat16(device)):
                loss = nn.functional.mse_loss(model(batch), batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    model.cpu().eval().requires_grad_(False)
    return time.perf_counter() - began, lambda noisy: model(torch.from_numpy(noisy)).numpy()


def with_keras(X, seed):
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(width, "relu") for width in WIDTHS]
    model = keras.Sequential(
        [keras.layers.Dropout(DROPOUT), *hidden, keras.layers.Dense(X.shape[1])]
    )
    steps = EPOCHS * len(X) // BATCH
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps * 0.95, warmup_target=RATE, warmup_steps=steps * 0.05
    )
    model.compile(keras.optimizers.Adam(rate), "mse")
    model.fit(X[:BATCH], X[:BATCH], batch_size=BATCH, verbose=0)  # Compiles, at rate 0.
    began = time.perf_counter()
    model.fit(X, X, batch_size=BATCH, epochs=EPOCHS, verbose=0)
    return time.perf_counter() - began, lambda noisy: np.asarray(model(noisy))


def with_jax_scan(X, seed):
    """The whole run as one compiled scan. Its seconds include compiling."""
    import jax
    import optax

    widths, steps = [X.shape[1], *WIDTHS, X.shape[1]], EPOCHS * (len(X) // BATCH)
    adam = optax.adam(optax.warmup_cosine_decay_schedule(0, RATE, steps // 20, steps))

    def network(weights, rows):
        for W, b in weights[:-1]:
            rows = jax.nn.relu(rows @ W + b)
        return rows @ weights[-1][0] + weights[-1][1]

    def loss(weights, batch, key):
        noisy = batch * jax.random.bernoulli(key, 1 - DROPOUT, batch.shape) / (1 - DROPOUT)
        return ((network(weights, noisy) - batch) ** 2).mean()

    @jax.jit
    def fit(weights, rows, order, key):
        def step(carry, drawn):
            gradient = jax.grad(loss)(carry[0], rows[drawn[0]], drawn[1])
            updates, state = adam.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        start = weights, adam.init(weights)
        return jax.lax.scan(step, start, (order, jax.random.split(key, steps)))[0][0]

    rng = np.random.default_rng(seed)
    start = [
        (rng.uniform(-1, 1, (a, b)).astype("f") / a**0.5, np.zeros(b, "f"))
        for a, b in pairwise(widths)
    ]
    key = jax.random.key(seed)
    began = time.perf_counter()
    order = np.stack([rng.permutation(len(X))[: len(X) // BATCH * BATCH] for _ in range(EPOCHS)])
    weights = jax.block_until_ready(fit(start, X, order.reshape(steps, BATCH), key))
    return time.perf_counter() - began, lambda noisy: np.asarray(network(weights, noisy))
