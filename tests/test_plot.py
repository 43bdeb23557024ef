import numpy as np
import pytest
from matplotlib.figure import Figure

import fewfire as ff


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module", params=[(8, 8), (8, 8, 3)], ids=["grey", "colour"])
def case(request, digits):
    X = np.repeat(digits[:200], np.prod(request.param) // 64, 1).reshape(-1, *request.param)
    return ff.SparseAutoencoder(hidden=(9, 4), noise="masking", max_iter=3).fit(X), X


def test_filters_are_the_weights_around_mid_grey(case, ax):
    model, X = case
    for depth, weights in (1, model.coefs_[0]), (2, model.coefs_[0] @ model.coefs_[1]):
        sheet = ff.plot.filters(model, depth=depth, ax=ax).images[-1].get_array()
        second = weights[:, 1].reshape(X.shape[1:])
        np.testing.assert_allclose(
            sheet[:8, 9:17], 0.5 + second / (2 * abs(second).max()), atol=1e-6
        )


def test_reconstructions_and_top_inputs_show_the_right_rows(case, ax):
    model, X = case
    sheet = ff.plot.reconstructions(model, X, n=5, ax=ax).images[-1].get_array()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["clean", "noisy", "restored"]
    np.testing.assert_allclose(sheet[:8, 9:17], X[1])
    sheet = ff.plot.top_inputs(model, X, [2], ax=ax).images[-1].get_array()
    np.testing.assert_allclose(sheet[:8, :8], X[model.transform(X)[:, 2].argmax()])


def test_charts_show_each_term_the_target_and_both_maps(case, labels):
    (model, X), axes = case, Figure().subplots(1, 4)
    lines = ff.plot.history(model, ax=axes[0]).lines
    assert [line.get_label() for line in lines] == ["objective", "loss", "weight decay", "sparsity"]
    assert ff.plot.mean_activations(model, X, ax=axes[1]).lines[0].get_xdata()[0] == 0.1
    panels = ff.plot.code_map(model, X, labels[:200], ax=axes[2:])
    assert [len(panel.collections[0].get_offsets()) for panel in panels] == [200, 200]


def test_a_map_s_legend_is_beside_it_an_outlier_at_its_edge_and_numbers_get_a_bar(digits, labels):
    model, X = ff.Autoencoder(hidden=5).fit(digits), digits.copy()
    X[0] *= 1e4
    (figure := Figure((9, 4))).subplots()
    panels = ff.plot.code_map(model, X, labels, ax=figure.axes[0])
    figure.draw_without_rendering()
    legend = panels[1].get_legend().get_window_extent()
    assert panels[1].bbox.x1 <= legend.x0 < legend.x1 <= figure.bbox.x1
    for panel in panels:
        assert panel.collections[0].get_offsets()[:, 0].std() > np.ptp(panel.get_xlim()) / 10
    panels = ff.plot.code_map(model, X, X[:, 20] + X[:, 21] / 7, ax=Figure().subplots())
    assert panels[1].collections[0].colorbar
    assert panels[1].get_legend() is None
