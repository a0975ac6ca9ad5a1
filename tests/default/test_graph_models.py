"""The candidates that follow a graph of neighbouring rows."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr

import semireg
from semireg import datasets, llsr
from semireg._gam.bases.graph import build_blend, graph_penalty
from semireg._geometry.neighbors import NeighborGraph


def pulses(position, columns=45, seed=0):
    """A pulse that moves across many columns, so the rows lie on a winding curve."""
    signal = np.exp(-(((np.linspace(0, 1, columns) - position[:, None]) / 0.05) ** 2))
    noise = np.random.default_rng(seed).normal(0, 0.002, signal.shape)
    return pd.DataFrame(signal + noise).add_prefix("x")


POSITION = np.random.default_rng(0).permutation(np.linspace(0.05, 0.95, 150))


@pytest.fixture(scope="module")
def table():
    return pulses(POSITION).assign(y=np.where(np.arange(150) < 10, POSITION, np.nan))


@pytest.fixture(scope="module")
def fit(table):
    return llsr("y ~ .", table)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def graph_weight(fit):
    return fit.search.weight[fit.search.scaling.str.contains("graph")].sum()


def literal_edges(nodes, neighbors):
    distances = cdist(nodes, nodes)
    rank = distances.argsort(axis=1).argsort(axis=1)
    joined = (rank > 0) & (rank <= neighbors)
    joined |= csgraph.minimum_spanning_tree(distances).toarray() > 0
    return np.where(joined | joined.T, distances, 0)


@pytest.mark.parametrize(("dimensions", "neighbors", "ridge"), [(2, 4, 0.01), (12, 2, 1.0)])
def test_the_graph_penalty_is_its_objective(dimensions, neighbors, ridge):
    rng = np.random.default_rng(1)
    nodes, u = rng.normal(size=(30, dimensions)), rng.normal(size=30)
    nodes[:10] += 20
    edges = literal_edges(nodes, neighbors)
    reach = np.sort(cdist(nodes, nodes), axis=1)[:, 1 : neighbors + 1].mean(axis=1)
    total = 0
    for j, lengths in enumerate(edges):
        near = np.flatnonzero(lengths)
        w = reach[j] * reach[near] / lengths[near] ** 2
        offsets, rises = nodes[near] - nodes[j], u[near] - u[j]
        shrink = ridge * w @ lengths[near] ** 2
        normal = offsets.T * w @ offsets + shrink * np.eye(dimensions)
        b = np.linalg.solve(normal, offsets.T @ (w * rises))
        total += w @ (rises - offsets @ b) ** 2 + shrink * b @ b
    assert u @ graph_penalty(NeighborGraph(nodes), neighbors, ridge) @ u == pytest.approx(total)


def test_coordinates_are_the_classical_scaling_of_shortest_paths():
    nodes = np.random.default_rng(2).normal(size=(40, 3))
    squares = csgraph.floyd_warshall(literal_edges(nodes, 3)) ** 2
    center = np.eye(40) - 1 / 40
    values, vectors = np.linalg.eigh(-center @ squares @ center / 2)
    found = NeighborGraph(nodes).coordinates(3)
    count = found.shape[1]
    assert count > 2
    expected = vectors[:, -count:] * np.sqrt(values[-count:])
    np.testing.assert_allclose(pdist(found), pdist(expected), atol=1e-8)


def test_the_blend_is_continuous_and_its_gradient_is_exact():
    rng = np.random.default_rng(3)
    nodes, heights = rng.normal(size=(40, 3)), rng.normal(size=(40, 1))
    blend, points = build_blend(NeighborGraph(nodes)), rng.normal(size=(20, 3))
    steps = 1e-6 * np.eye(3)
    rises = [blend.apply(points + h, heights) - blend.apply(points - h, heights) for h in steps]
    gradient = blend.gradient(points, heights[:, 0])
    np.testing.assert_allclose(gradient, np.hstack(rises) / 2e-6, atol=1e-5)
    np.testing.assert_allclose(blend.apply(nodes, heights), heights, atol=0.1)
    line = blend.apply(np.linspace(nodes[0], -2 * nodes[1], 20_000), heights)
    assert np.abs(np.diff(line[:, 0])).max() < 0.01


def test_unlabeled_rows_on_a_curve_cut_the_error_at_new_rows(table, fit):
    position = np.linspace(0.1, 0.9, 77)
    new = pulses(position, seed=1)
    alone = llsr("y ~ .", table.dropna())
    assert graph_weight(fit) > 0.9
    assert rms(fit.predict(new) - position) < 0.2 * rms(alone.predict(new) - position)
    np.testing.assert_allclose(fit.predict(table), fit.fittedvalues)
    assert "traced the shape of the data" in " ".join(str(fit.summary()).split())


def test_a_fit_on_the_graph_repeats_from_its_settings_and_its_file(table, fit, tmp_path):
    fit.save(tmp_path / "fit")
    new = pulses(np.linspace(0, 1, 9), seed=1)
    for again in llsr("y ~ .", table, **fit.settings), semireg.load(tmp_path / "fit"):
        np.testing.assert_allclose(again.predict(new), fit.predict(new), atol=1e-8)


def test_a_fit_on_the_graph_ignores_row_order_and_the_shared_unit(table, fit):
    other = (table.drop(columns="y") * 255).assign(y=table.y).sample(frac=1, random_state=0)
    found = llsr("y ~ .", other).fittedvalues.sort_index()
    np.testing.assert_allclose(found, fit.fittedvalues, atol=1e-5)


def test_repeated_rows_leave_the_graph_sound(table):
    repeated = pd.concat([table, *3 * [table.iloc[5:60].assign(y=np.nan)]], ignore_index=True)
    fit = llsr("y ~ .", repeated)
    assert graph_weight(fit) > 0.9
    assert rms(fit.fittedvalues[:150] - POSITION) < 0.02


def two_arcs(labeled):
    """Two curves that share no column, with a response that is higher on the second."""
    first, second = pulses(POSITION[:80], 30), pulses(POSITION[70:], 30, seed=1).add_prefix("b")
    table = pd.concat([first, second], ignore_index=True).fillna(0)
    truth = np.r_[POSITION[:80], POSITION[70:] + 0.5]
    return table.assign(y=np.where(np.isin(np.arange(160), labeled), truth, np.nan)), truth


def test_separate_clusters_are_each_fitted_from_their_own_labels():
    table, truth = two_arcs(np.r_[:10, 80:90])
    fit = llsr("y ~ .", table)
    assert graph_weight(fit) > 0.9
    assert rms(fit.fittedvalues - truth) < 0.2 * truth.std()
    assert "clusters" not in str(fit.summary())


def test_a_cluster_with_no_label_has_wide_bands():
    table, truth = two_arcs(np.r_[:12])
    fit = llsr("y ~ .", table)
    error = fit.get_prediction(table).se_mean
    assert graph_weight(fit) > 0.9
    assert np.median(error[80:]) > 10 * np.median(error[:80])
    assert np.median(error[80:]) > 0.5 * truth[:80].std()
    assert "50% of the rows lie in separate clusters" in " ".join(str(fit.summary()).split())
    assert fit.suggest_labels(1).index[0] >= 80


@pytest.mark.parametrize("columns", [3, 40])
def test_the_graph_is_not_tried_on_a_shapeless_cloud(columns):
    rng = np.random.default_rng(4)
    table = pd.DataFrame(rng.normal(size=(300, columns))).add_prefix("x")
    table["y"] = (table.x0 + rng.normal(size=300))[:30]
    fit = llsr("y ~ .", table)
    assert not fit.search.scaling.str.contains("graph").any()
    assert ("unscaled" in set(fit.search.scaling)) == (columns == 40)
    assert "only helped to set the scales" in " ".join(str(fit.summary()).split())


def test_a_spiral_is_followed_whatever_the_units_of_its_columns():
    spiral = datasets.make_spiral(seed=1)
    fit = llsr("y ~ x1 + x2", spiral.assign(x2=1000 * spiral.x2))
    assert graph_weight(fit) > 0.8
    assert rms(fit.fittedvalues - spiral.truth) < 0.15


def test_suggested_rows_fill_the_gap_along_the_curve(table):
    known = np.flatnonzero(POSITION < 0.5)[:10]
    fit = llsr("y ~ .", table.assign(y=pd.Series(POSITION)[known]))
    chosen = np.sort(POSITION[fit.suggest_labels(2).index])
    assert chosen[0] > 0.5
    assert chosen[1] > 0.8


def test_the_gain_from_unlabeled_rows_is_found(fit):
    gain = fit.unlabeled_gain()
    assert gain.rmse_with < 0.3 * gain.rmse_without


def test_a_wide_fit_is_drawn_as_its_rows_in_their_order_along_the_curve(fit):
    ax = fit.plot(ax=Figure().subplots())
    dots = {one.get_gid(): one for one in ax.collections}
    assert [len(dots[name].get_offsets()) for name in ("label", "unlabeled")] == [10, 140]
    colors = dots["unlabeled"].get_array()
    np.testing.assert_allclose(np.sort(colors), np.sort(fit.fittedvalues[10:]))
    assert abs(spearmanr(dots["unlabeled"].get_offsets()[:, 0], colors)[0]) > 0.99
