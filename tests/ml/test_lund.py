import dataclasses
import itertools

import awkward as ak
import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from diffadvocate import InputError
from diffadvocate.io.models import load_model, save_model
from diffadvocate.jets.lund_tree import lund_trees
from diffadvocate.ml.classifiers.metrics import auc
from diffadvocate.ml.lundnet.edge_conv import LundNet
from diffadvocate.ml.lundnet.lund_graph import deal, joined, pack
from diffadvocate.ml.lundnet.tagger import LUNDNET_3, train_lundnet
from diffadvocate.ml.training.fitting import FitSettings
from diffadvocate.report.lund_plane import plot_lund_plane

KEY = jax.random.key(0)
SMALL = LundNet(blocks=(8,), fusion=8, hidden=8)
FIELDS = ("pt", "rapidity", "phi", "mass")


def wrapped(phi):
    return np.angle(np.exp(1j * phi))


def sprays(counts, seed=0, spread=0.3):
    """Padded jets that lie across φ = ±π."""
    rng, shape = np.random.default_rng(seed), (len(counts), max(counts))
    pt = rng.lognormal(1, 1.5, shape) * (np.arange(shape[1]) < np.c_[counts])
    rapidity, phi = rng.normal(1, spread, shape), wrapped(rng.normal(np.pi, spread, shape))
    return np.stack([pt, rapidity, phi, rng.choice([0, 0.14, 0.94], shape)], axis=-1)


def four_momenta(particles):
    pt, rapidity, phi, mass = np.moveaxis(particles, -1, 0)
    mt = np.hypot(pt, mass)
    parts = pt * np.cos(phi), pt * np.sin(phi), mt * np.sinh(rapidity), mt * np.cosh(rapidity)
    return np.stack(parts, axis=-1)


def naive_tree(particles, kt_cut=0.0):
    """(coordinates, harder tree, softer tree), by trying every pair at every step."""

    def offset(a, b):
        (y, phi), (other_y, other_phi) = (
            (np.arctanh(p[2] / p[3]), np.arctan2(p[1], p[0])) for p in (a[0], b[0])
        )
        return other_y - y, wrapped(other_phi - phi)

    left = [(p, None) for p in four_momenta(particles[particles[:, 0] > 0])]
    while len(left) > 1:
        pair = min(itertools.combinations(left, 2), key=lambda pair: np.hypot(*offset(*pair)))
        hard, soft = sorted(pair, key=lambda each: -np.hypot(*each[0][:2]))
        total, (dy, dphi) = hard[0] + soft[0], offset(hard, soft)
        pt, delta = np.hypot(*soft[0][:2]), np.hypot(dy, dphi)
        z, mass = pt / (pt + np.hypot(*hard[0][:2])), np.sqrt(total**2 @ [-1, -1, -1, 1])
        node = [*np.log([z, delta]), np.arctan(dy / dphi), *np.log([mass, pt * delta])]
        left = [each for each in left if each is not hard and each is not soft]
        left.append((total, (node, hard[1], soft[1]) if pt * delta >= kt_cut else hard[1]))
    return left[0][1] if left else None


def nested(trees):
    def node(row):
        return None if row < 0 else (trees.coordinates[row].tolist(), *map(node, branches[row]))

    branches = trees.branches.tolist()
    return [node(row) for row in np.where(trees.counts > 0, trees.starts, -1)]


def assert_same(ours, theirs, atol=1e-7):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    np.testing.assert_allclose(jax.tree.leaves(ours), jax.tree.leaves(theirs), atol=atol)


@pytest.mark.parametrize(("kt_cut", "spread"), [(0.0, 0.3), (1.0, 0.3), (0.0, 1.5)])
def test_trees_match_a_naive_clustering(kt_cut, spread):
    jets = sprays([7, 0, 1, 2, 25, 3, 12, 12, 18, 0, 5], spread=spread)
    trees = lund_trees(jets, kt_cut)
    expected = [naive_tree(jet, kt_cut) for jet in jets]
    assert_same(nested(trees), expected)
    assert 5 * trees.counts.sum() == len(jax.tree.leaves(expected))
    assert_same(nested(trees[[8, 1, 4, 4]]), [expected[i] for i in (8, 1, 4, 4)])
    spine, node = [], expected[4]
    while node:
        spine.append(node[0])
        node = node[1]
    np.testing.assert_allclose(trees.coordinates[trees.primary & (trees.jet == 4)], spine, 1e-6)


def test_trees_match_fastjet():
    fastjet = pytest.importorskip("fastjet")

    def node(jet):
        hard, soft = fastjet.PseudoJet(), fastjet.PseudoJet()
        if not jet.has_parents(hard, soft):
            return None
        hard, soft = sorted([hard, soft], key=lambda each: -each.pt())
        delta, z = hard.delta_R(soft), soft.pt() / (soft.pt() + hard.pt())
        psi = np.arctan((soft.rap() - hard.rap()) / hard.delta_phi_to(soft))
        own = [*np.log([z, delta]), psi, *np.log([jet.m(), soft.pt() * delta])]
        return own, node(hard), node(soft)

    jets = sprays([150, 60, 61, 30, 90, 300])
    definition = fastjet.JetDefinition(fastjet.cambridge_algorithm, 10.0)
    sequences = [
        fastjet.ClusterSequence([fastjet.PtYPhiM(*p) for p in jet if p[0]], definition)
        for jet in jets
    ]
    assert_same(nested(lund_trees(jets)), [node(each.inclusive_jets()[0]) for each in sequences])


def test_jets_in_several_blocks_keep_their_places(monkeypatch):
    monkeypatch.setattr("diffadvocate.jets.cambridge._SLOTS_AT_ONCE", 20)
    jets = sprays([3, 25, 0, 9, 2, 9, 1, 4, 10, 5])
    assert_same(nested(lund_trees(jets)), [naive_tree(jet) for jet in jets])


def test_ties_in_pt_and_distance_do_not_depend_on_the_order():
    grid = np.array([[1 + (i == 5), i // 4 / 8, i % 4 / 8] for i in range(16)])
    shuffled = [np.random.default_rng(seed).permutation(grid) for seed in range(4)]
    first, *others = nested(lund_trees(np.array(shuffled)))
    assert_same(others, [first] * 3, atol=0)


def test_every_form_of_input_gives_the_same_trees():
    jets = sprays([6, 0, 1, 9])
    real, momenta = jets[..., 0] > 0, four_momenta(jets)
    columns = dict(zip(FIELDS, np.moveaxis(jets, -1, 0), strict=True))
    records = ak.from_regular(ak.zip(columns))[ak.from_regular(real)]
    eta = np.arcsinh(momenta[..., 2] / np.where(real, jets[..., 0], 1))
    forms = [
        columns,
        records,
        records.to_list(),
        ak.pad_none(records, 12),
        [jet[jet[:, 0] > 0].tolist() for jet in jets],
        np.ma.masked_equal(np.where(real[..., None], jets, -999), -999),
        columns | {"phi": np.where(real, jets[..., 2], np.nan)},
        {"pt": columns["pt"], "eta": eta, "phi": columns["phi"], "mass": columns["mass"]},
        dict(zip(("px", "py", "pz", "E"), np.moveaxis(momenta, -1, 0), strict=True)),
    ]
    for form in forms:
        assert_same(nested(lund_trees(form)), nested(lund_trees(jets)), 1e-6)
    for empty in ([[], []], np.zeros((2, 0, 4)), np.zeros((2, 3, 3), int)):
        assert lund_trees(empty).counts.tolist() == [0, 0]


def test_coincident_soft_and_aligned_particles():
    whole = lund_trees([[[30, 0, 1], [20, 0.2, 1.3]]])
    halved = lund_trees([[[15, 0, 1], [20, 0.2, 1.3], [15, 0, 1]]])
    assert_same(nested(halved), nested(whole))
    soft = lund_trees([[[100, 0, 1], [1e-14, 0, 1.2]]]).coordinate("ln_m")
    assert soft == pytest.approx(np.log(2e-12 * (1 - np.cos(0.2))) / 2)
    for rounding, dy in itertools.product((-1e-7, 0, 1e-7), (-0.1, 0.1)):
        aligned = lund_trees([[[30, 0, 1], [20, dy, 1 + rounding]]])
        assert aligned.coordinate("psi") == pytest.approx(np.pi / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("constituents", "kt_cut", "message"),
    [
        ([[[1, np.nan, 0]]], 0, "finite"),
        ([[[-1, 0, 0]]], 0, "negative"),
        ([[[500, 300, 400, 0]]], 0, "radians"),
        (np.ones((3, 4)), 0, "shape"),
        (np.ones((3, 4, 5)), 0, "shape"),
        ({"pt": [[1]], "phi": [[0]]}, 0, "fields"),
        ({"pt": [[1, 2]], "eta": [[0]], "phi": [[0]]}, 0, "length"),
        ({"pt": [1], "eta": [0], "phi": [0]}, 0, "for each jet"),
        ([[[1, 0, 0]]], -1, "kt_cut"),
        (lund_trees([[[1, 0, 0]]], 2.0), 1, "undo"),
    ],
)
def test_bad_constituents(constituents, kt_cut, message):
    with pytest.raises(InputError, match=message):
        lund_trees(constituents, kt_cut)


def plain_lundnet(parameters, trees):
    """In training mode, edge by edge, with no padding."""
    parents, side = np.nonzero(trees.branches >= 0)
    ends = np.stack([parents, trees.branches[parents, side]])
    to, source = ends.ravel(), ends[::-1].ravel()

    def norm(x, own):
        return own["scale"] * (x - x.mean(0)) / (x.var(0) + 1e-5) ** 0.5 + own["bias"]

    def dense(x, own):
        return x @ own["kernel"] + own.get("bias", 0)

    def means(groups, count):
        members = groups == np.arange(count)[:, None]
        return members / np.maximum(members.sum(1, keepdims=True), 1)

    x, stages = trees.coordinates, []
    for own in (parameters["EdgeConv_0"], parameters["EdgeConv_1"]):
        edges = dense(x[to], own["own"]) + dense(x[source], own["other"])
        edges = dense(nn.relu(norm(edges, own["norm_0"])), own["edge_1"])
        update = means(to, len(x)) @ nn.relu(norm(edges, own["norm_1"]))
        x = x if stages else norm(dense(x, own["shortcut"]), own["shortcut_norm"])
        stages.append(x := nn.relu(x + update))
    x = nn.relu(dense(jax.numpy.hstack(stages), parameters["fusion"]))
    x = means(trees.jet, len(trees)) @ norm(x, parameters["fusion_norm"])
    return dense(nn.relu(dense(x, parameters["hidden"])), parameters["logits"])[:, 0]


@pytest.mark.slow
def test_packed_network_and_its_gradient_match_a_plain_one():
    trees, rng = lund_trees(sprays([9, 2, 0, 14, 5, 3, 20])), np.random.default_rng(0)
    members = deal(trees.counts, 4, rng)
    graph = joined(pack(trees, trees.coordinates, members, 64))
    network, rows = LundNet((6, 6), 7, 5, dropout=0.0), np.argsort(members.ravel())[1:]
    shapes = jax.eval_shape(network.init, KEY, graph)
    variables = jax.tree.map(lambda x: rng.normal(0.2, 0.5, x.shape).astype(x.dtype), shapes)

    def packed(parameters):
        return network.apply(variables | {"params": parameters}, graph, True, mutable=True)[0]

    def with_slopes(function):
        def total(parameters):
            logits = function(parameters)
            return logits @ np.arange(7), logits

        return jax.jit(jax.grad(total, has_aux=True))(variables["params"])

    ours = with_slopes(lambda parameters: packed(parameters)[rows, 0])
    theirs = with_slopes(lambda parameters: plain_lundnet(parameters, trees))
    chex.assert_trees_all_close(ours, theirs, rtol=1e-3, atol=1e-3)


def test_packs_hold_every_jet_once_with_little_padding():
    trees = lund_trees(sprays(np.random.default_rng(0).poisson(12, 1001)))
    members = deal(trees.counts, 16, np.random.default_rng(0))
    assert sorted(members[members >= 0]) == list(range(1001))
    assert pack(trees, trees.coordinates, members, 1).real.mean() > 0.95


def toy(count, seed):
    """Signal has a second hard prong. Some jets of both kinds have no splitting."""
    rng = np.random.default_rng(seed)
    jets, labels = sprays(rng.integers(0, 12, count), seed), np.arange(count) % 2
    jets[:, 0, 0] *= 100
    jets[:, 1, 0] = np.where(labels, 0.7 * jets[:, 0, 0] * (jets[:, 1, 0] > 0), jets[:, 1, 0])
    return jets, labels


@pytest.fixture(scope="module")
def tagger():
    settings = FitSettings(epochs=15, learning_rate=0.02)
    return train_lundnet(*toy(1500, 0), key=KEY, network=SMALL, settings=settings)


@pytest.mark.slow
def test_it_learns_and_ignores_order_padding_rotation_and_other_jets(tagger):
    jets, labels = toy(300, 1)
    scores = np.asarray(tagger(jets))
    splits = (jets[..., 0] > 0).sum(axis=1) > 1
    assert auc(scores[splits], labels[splits]) > 0.9
    assert 0.3 < scores[~splits].min() <= scores[~splits].max() < 0.7
    moved = np.pad(jets, ((0, 0), (2, 3), (0, 0)))[:, np.random.default_rng(0).permutation(16)]
    moved[..., 2] = wrapped(moved[..., 2] + 2.0)
    np.testing.assert_allclose(tagger(moved), scores, atol=1e-5)
    np.testing.assert_allclose(tagger(jets[7:4:-1]), scores[7:4:-1], atol=1e-5)
    assert tagger(jets[:0]).shape == (0,)


@pytest.mark.slow
def test_saving(tagger, tmp_path):
    cut, jets = dataclasses.replace(tagger, kt_cut=1.0), toy(20, 1)[0]
    save_model(cut, tmp_path / "tagger")
    scores = load_model(tmp_path / "tagger")(jets)
    np.testing.assert_array_equal(scores, cut(lund_trees(jets, 1.0)))
    assert not np.allclose(scores, tagger(jets))
    with pytest.raises(InputError, match="undo"):
        tagger(lund_trees(jets, 1.0))


class Own(nn.Module):
    outputs: int = 1
    activation: object = nn.tanh

    @nn.compact
    def __call__(self, graph):
        return nn.Dense(self.outputs)(self.activation(graph.mean(graph.features)))


def test_own_network_with_negative_weights_compiles_once_and_loads(tmp_path):
    # Two kinds of jet, 61 of each with each label. The weights alone decide the best scores.
    kinds = sprays([4, 9])
    kind, labels = np.arange(244) % 2, np.arange(244) // 2 % 2
    weights = np.where(labels & kind, 3.0, 1.0) * np.resize(np.repeat([5, -1], 4), 244)
    traces = []

    class Counted(Own):
        def __call__(self, graph, train):
            traces.append(train)
            return super().__call__(graph)

    options = {"key": KEY, "coordinates": LUNDNET_3, "network": Counted(), "balance": False}
    settings = FitSettings(epochs=100, learning_rate=0.05, validation=0)
    tagger = train_lundnet(kinds[kind], labels, 1e3 * weights, settings=settings, **options)
    np.testing.assert_allclose(tagger(kinds), [0.5, 0.75], atol=0.03)
    assert sum(traces) == 1
    save_model(tagger, tmp_path / "tagger")
    np.testing.assert_array_equal(load_model(tmp_path / "tagger", Counted())(kinds), tagger(kinds))
    with pytest.raises(InputError, match="other outputs"):
        load_model(tmp_path / "tagger", Counted(activation=nn.relu))


class Unpooled(nn.Module):
    @nn.compact
    def __call__(self, graph):
        return nn.Dense(1)(graph.features)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinates": ["lnkt"]}, "Did you mean 'ln_kt'"),
        ({"coordinates": "ln_kt"}, "list of names"),
        ({"kt_cut": 1e6}, "No jet has a splitting"),
        ({"weights": np.ones(3)}, "each of 20"),
        ({"network": Own(2)}, "1 logit"),
        ({"network": Unpooled()}, "one row for each jet"),
    ],
)
def test_bad_training_input(options, message):
    with pytest.raises(InputError, match=message):
        train_lundnet(*toy(20, 0), key=KEY, **options)


def test_the_lund_plane_integrates_to_the_splittings_of_a_jet():
    # Whole copies, so that the axes' quantiles leave nothing out.
    trees = lund_trees(sprays([3, 8]))[np.arange(200) % 2]
    weights = {"weighted": np.resize([-1, 3], 200)}
    figure = plot_lund_plane({"plain": trees, "weighted": trees}, weights, primary=False)
    for axes, expected in zip(figure.axes, ((2 + 7) / 2, (3 * 7 - 2) / 2), strict=False):
        mesh = axes.collections[0]
        cell = mesh.get_coordinates()[1, 1] - mesh.get_coordinates()[0, 0]
        assert mesh.get_array().sum() * cell.prod() == pytest.approx(expected)
    with pytest.raises(InputError, match="by name"):
        plot_lund_plane(trees)


@pytest.mark.parametrize("width", [3, 4])
def test_an_array_of_no_jets_gives_no_trees(width):
    assert lund_trees(np.zeros((0, 5, width))).coordinates.shape == (0, 5)
