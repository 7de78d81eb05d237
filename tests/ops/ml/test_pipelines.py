"""Exports of scikit-learn models: every value in them against ONNX Runtime's."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import onnxscope as ox
from tests.support.models import normal
from tests.support.oracle import assert_model_agrees

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

X, UNSEEN = normal(120, 4), normal(40, 4, seed=1)
Y = X @ [1, -2, 0.5, 0] + normal(120, seed=2)
LABELS = {
    "two integers": np.where(Y > 0, 3, 8),
    "two strings": np.where(Y > 0, "yes", "no"),
    "four integers": np.digitize(Y, [-2, 0, 2]) * 10,
    "three strings": np.array(["low", "middle", "high"])[np.digitize(Y, [-1, 1])],
}
SMALL = {"n_estimators": 7, "random_state": 0}


def export(estimator, x, y=None, **options):
    fitted = clone(estimator).fit(x, y)
    return fitted, to_onnx(fitted, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}, **options)


def with_gaps(x):
    return np.where(normal(*x.shape, seed=3) > 1, np.nan, x)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        svm.LinearSVC(),
        svm.SVC(),
        svm.SVC(probability=True, random_state=0),
        svm.SVC(kernel="poly", coef0=1),
        DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(**SMALL),
        ensemble.GradientBoostingClassifier(**SMALL),
    ],
    ids=str,
)
def test_classifiers(estimator, labels):
    fitted, model = export(estimator, X, LABELS[labels])
    assert_model_agrees(model, {"X": UNSEEN})
    assert ox.Evaluator(model).run(None, [UNSEEN])[0].tolist() == fitted.predict(UNSEEN).tolist()


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.Ridge(),
        svm.SVR(),
        svm.NuSVR(kernel="sigmoid"),
        svm.OneClassSVM(),
        ensemble.ExtraTreesRegressor(**SMALL),
        ensemble.GradientBoostingRegressor(**SMALL),
        ensemble.IsolationForest(n_estimators=2, random_state=0),
        make_pipeline(preprocessing.Normalizer(), preprocessing.Binarizer(), svm.LinearSVR()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_regressors_and_detectors(estimator, device):
    assert_model_agrees(export(estimator, X, Y)[1], {"X": UNSEEN}, device)


@pytest.mark.parametrize("labels", [None, *LABELS])
def test_histogram_boosting_with_missing_values(labels):
    kind = "Regressor" if labels is None else "Classifier"
    estimator = getattr(ensemble, f"HistGradientBoosting{kind}")(max_iter=5, min_samples_leaf=5)
    _, model = export(estimator, with_gaps(X), LABELS.get(labels, Y))
    assert_model_agrees(model, {"X": with_gaps(UNSEEN)})


def test_mixed_columns():
    table = pd.DataFrame(with_gaps(X[:, :2]), columns=["a", "b"])
    table = table.assign(word=LABELS["three strings"], number=LABELS["four integers"])
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), ["a", "b"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["word"]),
        (preprocessing.OrdinalEncoder(), ["number"]),
    )
    pipeline = make_pipeline(columns, linear_model.LogisticRegression())
    _, model = export(pipeline, table.astype({"word": object}), LABELS["two strings"])
    feeds = {name: table[[name]].to_numpy().copy() for name in table}
    feeds["word"][0] = "unseen"
    assert_model_agrees(model, feeds)


def test_dict_vectorizer():
    records = [dict(zip("abc", row, strict=False)) for row in X.tolist()]
    pipeline = make_pipeline(DictVectorizer(), linear_model.Ridge()).fit(records, Y)
    kind = data_types.DictionaryType(
        data_types.StringTensorType([1]), data_types.FloatTensorType([])
    )
    model = to_onnx(pipeline, initial_types=[("X", kind)])
    assert_model_agrees(model, {"X": {"c": 0.5, "a": -2.0, "unseen": 1.0}})
