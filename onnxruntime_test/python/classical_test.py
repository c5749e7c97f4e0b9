"""ai.onnx.ml and the tokenizer: options against ONNX Runtime, and bad attributes."""

import importlib

import numpy as np
import pytest
from onnx import numpy_helper

import tenon
from onnxruntime_test.python.nodes import Node, map_model, noise, texts

X = noise(70, 3)
HOLES = np.where(noise(70, 3, 1)[..., 0] > 1, np.nan, X.round())
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


def ml(operator, x, outputs=1, **attributes):
    inputs = x if isinstance(x, list) else [x]
    return Node(f"ai.onnx.ml.{operator}", inputs, outputs, **attributes)


def reals(count):
    return noise(count).tolist()


def forest(stem, ids, weights, mode="LEQ", **changes):
    """Two trees of two forks and three leaves, with one vote at each leaf."""
    return {
        "nodes_treeids": [0] * 5 + [4] * 5,
        "nodes_nodeids": [0, 1, 2, 3, 4] * 2,
        "nodes_featureids": [0, 0, 1, 0, 0, 2, 0, 0, 0, 0],
        "nodes_modes": [f"BRANCH_{mode}", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"] * 2,
        "nodes_values": [0.0, 0.0, 0.5, 0.0, 0.0, 1.0, 0.0, -0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 3, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 4, 0, 0] * 2,
        "nodes_missing_value_tracks_true": [1] + [0] * 9,
        f"{stem}_treeids": [0, 0, 0, 4, 4, 4],
        f"{stem}_nodeids": [1, 3, 4] * 2,
        f"{stem}_ids": ids,
        f"{stem}_weights": weights,
    } | changes


def regressor(x=HOLES, **changes):
    trees = forest("target", [0, 1, 0, 0, 1, 1], reals(6), n_targets=2, **changes)
    return ml("TreeEnsembleRegressor", x, **trees)


def classifier(labels, ids, weights, **changes):
    trees = forest("class", ids, weights, classlabels_strings=labels, **changes)
    return ml("TreeEnsembleClassifier", HOLES, 2, **trees)


def ensemble(**changes):
    tree = {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_modes": numpy_helper.from_array(np.array([0, 6], np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.zeros(2, np.float32)),
        "membership_values": numpy_helper.from_array(np.array([1, -1, np.nan], np.float32)),
        "nodes_featureids": [0, 1],
        "nodes_truenodeids": [0, 1],
        "nodes_trueleafs": [1, 1],
        "nodes_falsenodeids": [1, 2],
        "nodes_falseleafs": [0, 1],
        "leaf_targetids": [0, 0, 0],
        "leaf_weights": numpy_helper.from_array(noise(3)),
    }
    return ml("TreeEnsemble", HOLES, domain_version=5, **tree | changes)


def machine(classes, **changes):
    duels = classes * (classes - 1) // 2
    attributes = {
        "classlabels_ints": list(range(5, 5 + classes)),
        "kernel_type": "RBF",
        "kernel_params": [0.3, 0.5, 2.0],
        "vectors_per_class": [2] * classes,
        "support_vectors": reals(6 * classes),
        "coefficients": reals(2 * classes * (classes - 1)),
        "rho": reals(duels),
    }
    return ml("SVMClassifier", X, 2, **attributes | changes)


def linear(rows, labels, **changes):
    attributes = {"coefficients": reals(3 * rows), "intercepts": reals(rows)}
    return ml("LinearClassifier", X, 2, classlabels_strings=labels, **attributes | changes)


def tokenizer(**attributes):
    sentences = texts(["Où est;la  gare?", ""], ["a bb;;ccc", "模型 x"])
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return Node("com.microsoft.Tokenizer", [sentences], **settings | attributes)


SHARES = [0.1, 0.45, 0.3, 0.05, 0.25, 0.5]
WORDS = texts(["a", "zebra"], ["", "b"])
AGREED = [
    *(regressor(mode=mode) for mode in MODES),
    *(
        regressor(aggregate_function=f, base_values=[1.0, 2.0], target_ids=[0, 0, 0, 1, 1, 1])
        for f in ("AVERAGE", "MIN", "MAX")
    ),
    *(regressor(post_transform=each) for each in TRANSFORMS),
    regressor(target_weights=SHARES, target_ids=[0, 0, 0, 1, 1, 1], post_transform="PROBIT"),
    regressor(HOLES.astype(np.float64), domain_version=3),
    *(classifier(list("abc"), [0, 1, 2, 1, 2, 0], SHARES, post_transform=t) for t in TRANSFORMS),
    classifier(list("ab"), [0] * 6, SHARES),
    classifier(list("ab"), [0] * 6, reals(6), post_transform="LOGISTIC", base_values=[0.2]),
    *(ensemble(aggregate_function=function) for function in range(4)),
    ensemble(post_transform=3, n_targets=3, leaf_targetids=[0, 1, 2]),
    *(machine(3, kernel_type=kind) for kind in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    machine(2),
    machine(2, prob_a=[-2.0], prob_b=[0.1]),
    machine(4, prob_a=[-2.0] * 6, prob_b=reals(6)),
    *(linear(3, list("abc"), post_transform=each) for each in TRANSFORMS),
    linear(2, list("ab"), post_transform="LOGISTIC"),
    ml("LinearRegressor", X, coefficients=reals(6), intercepts=reals(2), targets=2),
    ml("LinearRegressor", X[0], coefficients=reals(3)),
    *(
        ml("SVMRegressor", X, **support, one_class=one, kernel_type="POLY", rho=[0.1])
        for support in [
            {
                "n_supports": 2,
                "support_vectors": reals(6),
                "coefficients": reals(2),
                "kernel_params": [0.3, 0.5, 3.0],
            }
        ]
        for one in (0, 1)
    ),
    ml("Scaler", X, offset=reals(3), scale=[1.0, 2.0, 3.0]),
    ml("Scaler", X.astype(np.int64), offset=[1.0], scale=[2.0]),
    *(ml("Normalizer", X.round(), norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Imputer", HOLES, imputed_value_floats=reals(3), replaced_value_float=np.nan),
    ml("Imputer", X.astype(np.int64), imputed_value_int64s=[9], replaced_value_int64=0),
    ml("Binarizer", X, threshold=0.3),
    ml("FeatureVectorizer", [X, X[:, :1], X], inputdimensions=[2, 3, 3]),
    ml("ArrayFeatureExtractor", [WORDS, np.array([1, 1, 0])]),
    ml("OneHotEncoder", WORDS, cats_strings=["b", "a"]),
    ml("OneHotEncoder", X, cats_int64s=[1, 0, -1]),
    ml("CategoryMapper", WORDS, cats_strings=["b", "a"], cats_int64s=[4, 5], default_int64=9),
    ml("CategoryMapper", np.array([5, 0]), cats_strings=["b", "a"], cats_int64s=[4, 5]),
    ml("LabelEncoder", WORDS, classes_strings=["b", "a"]),
    ml("LabelEncoder", HOLES, domain_version=4, keys_floats=[np.nan, 0], values_strings=["?", "0"]),
    ml("LabelEncoder", np.array([1, 2]), domain_version=2, keys_int64s=[2], values_floats=[0.5]),
    ml("ZipMap", X, classlabels_strings=list("cab")),
    ml("ZipMap", X[0], classlabels_int64s=[3, 1, 2]),
    tokenizer(separators=[" ", ";"]),
    tokenizer(separators=[" +"], mark=1, mincharnum=2),
    tokenizer(separators=[""]),
    tokenizer(tokenexp="[a-z]+", mincharnum=2),
    tokenizer(tokenexp="."),
]


def name_of(each):
    return each.model.graph.node[0].op_type if isinstance(each, Node) else ""


def check(model, feeds):
    libraries = [tenon, importlib.import_module("onnxruntime")]
    results = [x.InferenceSession(model.SerializeToString()).run(None, feeds) for x in libraries]
    for actual, expected in zip(*results, strict=True):
        if isinstance(expected, list):
            assert actual == expected
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.peer
@pytest.mark.parametrize("node", AGREED, ids=name_of)
def test_onnx_runtime_agrees(node):
    check(node.model, node.feeds)


@pytest.mark.peer
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
@pytest.mark.parametrize("to", ["TO_FLOAT", "TO_INT64"])
def test_onnx_runtime_casts_a_map_alike(to, form):
    model = map_model("CastMap", "int64", "float", cast_to=to, map_form=form, max_map=5)
    check(model, {"x": {3: 1.5, 1: -2.0}})


# ONNX Runtime cannot run the next cases, or departs from the specification on them.


def test_a_map_of_strings_is_cast():
    model = map_model(
        "CastMap", "int64", "string", cast_to="TO_INT64", map_form="SPARSE", max_map=5
    )
    (row,) = tenon.InferenceSession(model.SerializeToString()).run(None, {"x": {3: "7", 1: "-1"}})
    assert row.tolist() == [[0, -1, 0, 7, 0]]


def test_a_target_without_a_vote_has_its_base_value():
    (scores,) = regressor(target_ids=[0] * 6, base_values=[1.0, 2.0]).run()
    assert (scores[:, 1] == 2).all()


def test_the_higher_of_two_scored_classes_wins():
    labels, scores = classifier(list("ab"), [0, 1, 0, 1, 1, 0], SHARES).run()
    assert set(labels) == {"a", "b"}
    assert labels.tolist() == ["ab"[best] for best in scores.argmax(1)]


def test_the_second_transform_is_the_logistic():
    (plain,), (logistic,) = ensemble().run(), ensemble(post_transform=2).run()
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-plain)), rtol=1e-6)


def test_a_vector_is_one_row():
    np.testing.assert_array_equal(regressor(X[0]).run()[0], regressor(X[:1]).run()[0], strict=True)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
def test_every_model_takes_every_transform(transform):
    support = {"n_supports": 2, "support_vectors": reals(6), "coefficients": reals(2)}
    for node in [
        regressor(post_transform=transform),
        classifier(list("ab"), [0] * 6, SHARES, post_transform=transform),
        machine(2, post_transform=transform),
        linear(1, list("ab"), post_transform=transform),
        ml("SVMRegressor", X, **support, kernel_type="RBF", one_class=1, post_transform=transform),
    ]:
        assert len(node.run()[-1]) == len(X)


def test_trees_are_planned_and_take_an_empty_batch():
    node = regressor()
    session = node.session()
    plan = session.plan()
    session.run(None, node.feeds)
    assert plan.complete
    assert session.memory_stats().peak.arena_bytes == plan.arena_bytes
    assert regressor(X[:0]).run()[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (regressor(nodes_truenodeids=[1, 0, 0, 0, 0] * 2), "a tree has a cycle"),
        (regressor(nodes_truenodeids=[9, 0, 3, 0, 0] * 2), "tree 0 has no node 9"),
        (regressor(nodes_values=[0.0]), r"nodes_\* differ in length"),
        (regressor(nodes_featureids=[-1] * 10), "feature -1 is out of range"),
        (regressor(nodes_featureids=[3] * 10), "rows of 4 features"),
        (regressor(target_ids=[2] * 6), "target 2 is out of range"),
        (regressor(target_weights=[1.0]), r"target_\* differ in length"),
        (regressor(mode="ODD"), 'unknown mode "BRANCH_ODD"'),
        (regressor(post_transform="ODD"), '"ODD" is none of'),
        (regressor(base_values=reals(3)), r"\[3\]"),
        (regressor(nodes_values=numpy_helper.from_array(texts(*"0123456789"))), "nodes_values"),
        (regressor(X[None]), r"\[1,70,3\]"),
        (ensemble(tree_roots=[2]), "root 2 is out of range"),
        (ensemble(nodes_falsenodeids=[0, 2]), "a tree has a cycle"),
        (ensemble(nodes_falsenodeids=[1, 3]), "node 3 is out of range"),
        (ensemble(n_targets=-1), "out of range"),
        (ensemble(n_targets=2**62), "limit"),
        (ensemble(aggregate_function=4), "aggregate_function 4"),
        (ensemble(post_transform=5), "no post_transform 5"),
        (machine(3, rho=[1.0]), "does not suit vectors_per_class"),
        (machine(3, prob_a=reals(3)), "does not suit vectors_per_class"),
        (machine(3, vectors_per_class=[-1, 4, 2]), "vectors_per_class -1"),
        (machine(3, support_vectors=reals(5)), "5 support_vectors do not make 6 rows"),
        (machine(3, classlabels_ints=[1]), "an entry for each label"),
        (linear(3, list("abc"), coefficients=reals(8)), "8 coefficients do not make 3 rows"),
        (linear(3, list("abc"), coefficients=reals(6)), "LinearClassifier"),
        (ml("LinearClassifier", X, 2, coefficients=reals(3)), "classlabels_strings"),
        (ml("LinearRegressor", X, coefficients=reals(3), targets=0), "do not make 0 rows"),
        (
            ml("LabelEncoder", WORDS, keys_strings=["a"], values_int64s=[1, 2]),
            "1 keys but 2 values",
        ),
        (ml("LabelEncoder", X, keys_strings=["a"], values_int64s=[1]), "string"),
        (ml("OneHotEncoder", WORDS, cats_strings=["a"], zeros=0), "none of the categories"),
        (ml("FeatureVectorizer", [X, X], inputdimensions=[3]), "an entry for each input"),
        (ml("ZipMap", X, classlabels_int64s=[1, 2]), "do not suit 2 labels"),
        (ml("DictVectorizer", X, string_vocabulary=["a"]), "must be a map"),
    ],
    ids=name_of,
)
def test_a_bad_node_names_its_fault(node, message):
    with pytest.raises(tenon.Error, match=message):
        node.run()
