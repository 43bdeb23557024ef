"""The sparse autoencoder as users of SciPy, PyTorch and JAX write it: 400 iterations of L-BFGS.

Each peer returns its seconds and its weights (W1, b1, W2, b2).
"""

import time

import numpy as np
import scipy.optimize
import torch
from threadpoolctl import ThreadpoolController

ITERATIONS = 400


def objective(weights, X, target, weight, decay, xp=np):
    W1, b1, W2, b2 = weights
    sigmoid = getattr(xp, "sigmoid", lambda z: (1 + xp.tanh(z / 2)) / 2)
    code = sigmoid(X @ W1 + b1)
    q = code.mean(0)
    kl = target * xp.log(target / q) + (1 - target) * xp.log((1 - target) / (1 - q))
    loss = ((sigmoid(code @ W2 + b2) - X) ** 2).sum() / (2 * len(X))
    return loss + decay / 2 * ((W1**2).sum() + (W2**2).sum()) + weight * kl.sum()


def initial(visible, hidden, seed):
    rng, bound = np.random.default_rng(seed), np.sqrt(6 / (visible + hidden + 1))
    W1, W2 = (rng.uniform(-bound, bound, shape) for shape in [(visible, hidden), (hidden, visible)])
    return [part.astype(np.float32) for part in (W1, np.zeros(hidden), W2, np.zeros(visible))]


def with_scipy(X, hidden, target, weight, decay, seed):
    start = initial(X.shape[1], hidden, seed)
    edges = np.cumsum([part.size for part in start])[:-1]

    def unpack(theta):
        parts = np.split(theta.astype(np.float32), edges)
        return [part.reshape(like.shape) for part, like in zip(parts, start, strict=True)]

    def sigmoid(z):
        np.exp(np.negative(z, out=z), out=z)
        z += 1
        return np.reciprocal(z, out=z)

    def cost(theta):
        W1, b1, W2, b2 = unpack(theta)
        code = sigmoid(X @ W1 + b1)
        output = sigmoid(code @ W2 + b2)
        q, error = code.mean(0), output - X
        kl = target * np.log(target / q) + (1 - target) * np.log((1 - target) / (1 - q))
        value = np.einsum("ij,ij->i", error, error).sum(dtype=np.float64) / (2 * len(X))
        value += decay / 2 * ((W1**2).sum() + (W2**2).sum()) + weight * kl.sum()
        error *= output
        error *= 1 - output
        hidden_error = error @ W2.T + weight * ((1 - target) / (1 - q) - target / q)
        hidden_error *= code * (1 - code)
        parts = [
            X.T @ hidden_error / len(X) + decay * W1,
            hidden_error.mean(0),
            code.T @ error / len(X) + decay * W2,
            error.mean(0),
        ]
        return value, np.concatenate([part.ravel() for part in parts], dtype=np.float64)

    began = time.perf_counter()
    theta = np.concatenate([part.ravel() for part in start], dtype=np.float64)
    options = {"maxiter": ITERATIONS, "ftol": 0, "gtol": 0}
    # SciPy has its own copy of OpenBLAS, whose waiting threads would compete with NumPy's.
    libraries = ThreadpoolController()
    own = [
        library.filepath
        for library in libraries.lib_controllers
        if "scipy.libs" in library.filepath
    ]
    with np.errstate(all="ignore"), libraries.select(filepath=own).limit(limits=1):
        result = scipy.optimize.minimize(cost, theta, jac=True, method="L-BFGS-B", options=options)
    return time.perf_counter() - began, unpack(result.x)


def with_torch(X, hidden, target, weight, decay, seed, device="cpu"):
    start = initial(X.shape[1], hidden, seed)
    weights = [torch.tensor(part, device=device, requires_grad=True) for part in start]
    optimizer = torch.optim.LBFGS(
        weights,
        max_iter=ITERATIONS,
        max_eval=10 * ITERATIONS,
        history_size=10,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def closure():
        optimizer.zero_grad()
        value = objective(weights, rows, target, weight, decay, torch)
        value.backward()
        return value

    began = time.perf_counter()
    rows = torch.from_numpy(X).to(device)
    optimizer.step(closure)
    result = [part.detach().cpu().numpy() for part in weights]
    return time.perf_counter() - began, result


def with_optax(X, hidden, target, weight, decay, seed):
    import types

    import jax
    import optax

    xp = types.SimpleNamespace(sigmoid=jax.nn.sigmoid, log=jax.numpy.log)
    solver = optax.lbfgs()

    def fit(weights, rows):
        def cost(weights):
            return objective(weights, rows, target, weight, decay, xp)

        def step(_, carry):
            weights, state = carry
            value, grad = optax.value_and_grad_from_state(cost)(weights, state=state)
            updates, state = solver.update(
                grad, state, weights, value=value, grad=grad, value_fn=cost
            )
            return optax.apply_updates(weights, updates), state

        return jax.lax.fori_loop(0, ITERATIONS, step, (weights, solver.init(weights)))[0]

    start = initial(X.shape[1], hidden, seed)
    compiled = jax.jit(fit).lower(start, X).compile()
    began = time.perf_counter()
    result = [np.asarray(part) for part in compiled(start, X)]
    return time.perf_counter() - began, result
