"""What skl2onnx makes of trained estimators gives the same results as on ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import skl2onnx
from onnx import helper
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    datasets,
    ensemble,
    feature_extraction,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline

import tenon
from onnxruntime_test.models.trained import SENTENCES

pytestmark = pytest.mark.filterwarnings("ignore")

X, Y = datasets.make_classification(200, 8, n_informative=5, n_classes=4, random_state=0)
X = X.astype(np.float32)
LABELS = {"two": Y % 2, "named": np.array(["north", "east", "süd", "west"])[Y]}
FEW = {"n_estimators": 10, "random_state": 0}
CLASSIFIERS = [
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(**FEW),
    ensemble.ExtraTreesClassifier(**FEW),
    ensemble.GradientBoostingClassifier(**FEW),
    ensemble.AdaBoostClassifier(**FEW),
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier("log_loss", random_state=0),
    svm.LinearSVC(),
    *(svm.SVC(kernel=kernel) for kernel in ("linear", "poly", "rbf", "sigmoid")),
    svm.SVC(probability=True, random_state=0),
    svm.NuSVC(probability=True, random_state=0),
    calibration.CalibratedClassifierCV(linear_model.LogisticRegression(), cv=2),
    naive_bayes.GaussianNB(),
    neighbors.KNeighborsClassifier(),
    neural_network.MLPClassifier((8,), max_iter=20, random_state=0),
]
OTHERS = [
    ensemble.RandomForestRegressor(**FEW),
    ensemble.GradientBoostingRegressor(**FEW),
    ensemble.IsolationForest(**FEW),
    linear_model.LinearRegression(),
    svm.SVR(),
    svm.LinearSVR(random_state=0),
    svm.OneClassSVM(),
    preprocessing.Normalizer("max"),
    preprocessing.RobustScaler(),
    preprocessing.KBinsDiscretizer(encode="onehot-dense"),
    preprocessing.PolynomialFeatures(),
]


def check(estimator, kind, *feeds):
    model = skl2onnx.to_onnx(
        estimator, initial_types=[("x", kind)], target_opset={"": 18, "ai.onnx.ml": 3}
    )
    for node in model.graph.node:
        if node.op_type == "StringNormalizer":  # ONNX Runtime's default may not be installed.
            node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))
    sessions = [each.InferenceSession(model.SerializeToString()) for each in (tenon, onnxruntime)]
    for feed in feeds:
        for actual, expected in zip(*(s.run(None, {"x": feed}) for s in sessions), strict=True):
            if isinstance(expected, list):
                assert actual == [pytest.approx(row, rel=1e-4, abs=1e-5) for row in expected]
            elif expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


def name_of(estimator):
    return type(estimator).__name__


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=name_of)
def test_a_classifier(estimator, labels):
    estimator.fit(X[:120], LABELS[labels][:120])
    check(estimator, data_types.FloatTensorType([None, 8]), X[120:], X[:1])


@pytest.mark.parametrize("estimator", OTHERS, ids=name_of)
def test_a_regressor_or_a_transform(estimator):
    estimator.fit(X[:120], Y[:120] + X[:120, 0])
    check(estimator, data_types.FloatTensorType([None, 8]), X[120:], X[:1])


@pytest.mark.parametrize(
    "vectorizer",
    [
        text.CountVectorizer(),
        text.CountVectorizer(analyzer="char", ngram_range=(1, 2)),
        text.TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        text.TfidfVectorizer(stop_words=["the", "a"]),
    ],
    ids=name_of,
)
def test_a_text_pipeline(vectorizer):
    model = make_pipeline(vectorizer, linear_model.LogisticRegression())
    model.fit(SENTENCES, np.arange(len(SENTENCES)) % 3)
    for sentence in [*SENTENCES, "NOTHING known, voilà!"]:
        check(model, data_types.StringTensorType([None]), np.array([sentence], object))


@pytest.mark.parametrize("encoder", [preprocessing.OneHotEncoder(), preprocessing.OrdinalEncoder()])
def test_categories(encoder):
    table = np.stack([LABELS["named"], LABELS["named"][::-1]], 1).astype(object)
    model = make_pipeline(encoder, ensemble.RandomForestClassifier(**FEW)).fit(table, Y)
    check(model, data_types.StringTensorType([None, 2]), table)


def test_a_dict_vectorizer():
    rows = [{"abcd"[y]: float(x[0]), "last": float(x[1])} for x, y in zip(X, Y, strict=True)]
    model = make_pipeline(feature_extraction.DictVectorizer(), linear_model.LogisticRegression())
    kind = data_types.DictionaryType(
        data_types.StringTensorType([]), data_types.FloatTensorType([])
    )
    check(model.fit(rows, Y), kind, *rows[:5], {"unseen": 1.0})
