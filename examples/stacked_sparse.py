"""UFLDL's stacked autoencoder: two layers of 200 sparse units and a softmax, fine-tuned."""

import mnist

import fewfire as ff

X, y, X_test, y_test = mnist.load()
layer = ff.SparseAutoencoder(hidden=200, sparsity_target=0.1, sparsity_weight=3, weight_decay=3e-3)
stack = ff.StackedAutoencoder([layer, layer], fine_tune=False)
model = ff.AutoencoderClassifier(
    stack, weight_decay=1e-5, dropout=0.1, learning_rate=0.01, max_iter=40, random_state=0
).fit(X, y)
print(f"test accuracy {model.score(X_test, y_test):.2%}")
