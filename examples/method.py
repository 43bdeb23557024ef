"""The pictures of docs/method.md, written to the current folder."""

import matplotlib.pyplot as plt
import mnist
import numpy as np
from scipy.special import rel_entr

import fewfire as ff

X, y, _, _ = mnist.load()
X, y = X[:10_000], y[:10_000]


def panels(count, width, height):
    return plt.subplots(1, count, figsize=(width, height), layout="constrained")[1]


def save(name):
    plt.savefig(f"{name}.png", dpi=80)
    plt.close()


def sparse(**changes):
    return ff.SparseAutoencoder(hidden=196, weight_decay=3e-3, random_state=0).set_params(**changes)


ff.plot.code_map(ff.Autoencoder(hidden=(128, 32, 2), random_state=0).fit(X), X, y)
save("map")

stack = ff.StackedAutoencoder([sparse(), sparse(hidden=48)], fine_tune=False).fit(X)
strokes = stack.layers_[0]
left, right = panels(2, 9, 4)
ff.plot.filters(strokes, n=49, ax=left)
ff.plot.top_inputs(strokes, X, range(7), n=8, ax=right)
save("sparse")
ff.plot.filters(stack, depth=2, n=36, ax=panels(1, 4, 4))
save("deep")
left, right = panels(2, 9, 3.2)
ff.plot.history(strokes, ax=left)
ff.plot.mean_activations(strokes, X, ax=right)
save("training")

denoiser = ff.DenoisingAutoencoder(noise_level=0.5, max_iter=20, random_state=0).fit(X[10:])
ff.plot.reconstructions(denoiser, X)
save("denoised")

q, p, ax = np.linspace(0.001, 0.4, 400), 0.1, panels(1, 5, 3)
ax.plot(q, rel_entr(p, q) + rel_entr(1 - p, 1 - q), label="KL")
ax.plot(q, (q - p) ** 2 / (2 * p * (1 - p)), label="squared, at the same curvature")
ax.set(xlabel="mean activation", ylabel="penalty")
ax.legend(frameon=False)
save("penalties")

for ax, weight in zip(panels(3, 10, 3.9), (0.001, 3, 3000), strict=True):
    model = sparse(sparsity_weight=weight, solver="adam", max_iter=30).fit(X)
    ff.plot.filters(model, n=36, ax=ax)
    ax.set_title(
        f"weight {weight}\nmean {model.transform(X).mean():.2f}, {model.score(X):.0%} explained"
    )
save("weights")
