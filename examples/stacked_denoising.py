"""Vincent et al. (2010): three denoising layers of 1,000 units under masking noise."""

import mnist

import fewfire as ff

X, y, X_test, y_test = mnist.load()
layer = ff.DenoisingAutoencoder(hidden=1000, noise="masking", noise_level=0.4, max_iter=5)
stack = ff.StackedAutoencoder([layer, layer, layer], fine_tune=False)
model = ff.AutoencoderClassifier(
    stack, weight_decay=1e-5, dropout=0.15, learning_rate=3e-4, max_iter=40, random_state=0
).fit(X, y)
print(f"test error {1 - model.score(X_test, y_test):.2%}")
