"""Géron's sparse autoencoder: 1,000 sigmoid units by minibatch, with each of the two losses."""

import mnist

import fewfire as ff

X, _, X_test, _ = mnist.load()
for loss, output, weight in ("squared", "linear", 78.4), ("cross_entropy", "sigmoid", 20):
    model = ff.SparseAutoencoder(
        hidden=1000,
        loss=loss,
        output=output,
        sparsity_target=0.1,
        sparsity_weight=weight,
        weight_decay=0,
        solver="adam",
        batch_size=1000,
        learning_rate=0.01,
        max_iter=10,
        random_state=0,
    ).fit(X)
    metrics = model.evaluate(X_test)
    activation = metrics.mean_activations.mean()
    print(f"{loss}: test MSE {metrics.mean_squared_error:.4f}, mean activation {activation:.3f}")
