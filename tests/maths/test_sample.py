"""Data as users hold it gives the same result as clean data."""

import copy
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp

import pyomo_dro as dro
from tests.support import certified_value, classifier, close, make_data, values

X, Y = make_data()
X = np.round(4 * X)
NAMES = ["age", "income", "=debt", "x y"]
FRAME = pd.DataFrame(X, columns=NAMES)


@pytest.fixture(scope="module")
def clean():
    m = classifier(dro.Sample(X, Y))
    certified_value(m)
    return values(m.w)


@pytest.mark.parametrize(
    "features",
    [
        X.tolist(),
        X.astype(np.float32),
        X.astype(np.int8),
        X.astype(object),
        np.asfortranarray(X),
        sp.csr_matrix(X),
        sp.coo_array(X.astype(int)),
        pd.DataFrame(X),
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype(pd.SparseDtype(float, 0)),
        FRAME.set_axis(range(100, 60, -1)),
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).cast(pl.Decimal(10, 2)),
    ],
)
def test_any_container(features, clean):
    m = classifier(dro.Sample(features, Y))
    certified_value(m)
    assert values(m.w) == pytest.approx(clean, abs=1e-7)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (Y > 0, None),
        ((Y > 0).astype(np.uint8), None),
        (Y.astype(float)[:, None], None),
        (Y.tolist(), None),
        (pd.Series(Y > 0, dtype="boolean"), None),
        (pd.DataFrame({"label": Y}), None),
        (-Y, -1),
        (Y < 0, False),
        (np.where(Y > 0, 2, 4), 2),
        (np.where(Y > 0, "bad", "good"), "bad"),
        (pd.Series(np.where(Y > 0, "bad", "good"), dtype="category"), "bad"),
        (pl.Series(np.where(Y > 0, "bad", "good"), dtype=pl.Enum(["good", "bad"])), "bad"),
    ],
)
def test_any_spelling_of_labels(labels, positive, clean):
    center = dro.Sample(X, labels, positive=positive)
    m = classifier(center)
    certified_value(m)
    assert values(m.w) == pytest.approx(clean, abs=1e-9)
    assert set(m.risk.worst_case_distribution().y.tolist()) == set(center.y.tolist())


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("by_name", [False, True])
def test_columns_match_by_name_in_any_order(convert, by_name):
    scale, cost = [0, 1, 2, 3], [1, math.inf, 2, 0.5]
    plain = classifier(dro.Sample(X, Y), metric=dro.Metric(feature_cost=cost), attack_radius=0.1, attack_scale=scale)
    if by_name:
        scale, cost = pd.Series(scale, NAMES)[::-1], dict(zip(NAMES, cost, strict=True))
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(FRAME.columns if by_name else NAMES), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b, attack_radius=0.1, attack_scale=scale)
    center = dro.Sample(convert(FRAME[["x y", "age", "=debt", "income"]]), Y)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=center, radius=0.03, metric=dro.Metric(feature_cost=cost))
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    assert certified_value(m) == close(certified_value(plain))
    assert [m.w[name].value for name in NAMES] == pytest.approx(values(plain.w), abs=1e-6)


def test_weights_act_like_repeated_rows():
    counts = np.arange(40) % 3
    weighted = classifier(dro.Sample(X, Y, weights=counts))
    assert certified_value(weighted) == close(
        certified_value(classifier(dro.Sample(X.repeat(counts, 0), Y.repeat(counts))))
    )


def test_a_sample_is_a_private_immutable_copy():
    features, weights = X.copy(), np.ones(40)
    sample = dro.Sample(features, Y, weights=weights)
    features[0] = 99
    assert np.array_equal(sample.X, X)
    assert weights.sum() == 40
    assert copy.deepcopy(sample) is sample
    with pytest.raises(AttributeError, match="immutable"):
        sample.X = features
    with pytest.raises(ValueError, match="read-only"):
        sample.X[0] = 1


def test_selected_rows_keep_names_and_both_classes():
    sample = dro.Sample(FRAME, np.where(Y > 0, "bad", "good"), positive="bad")[Y > 0]
    assert (len(sample), sample.weights.sum(), sample.columns) == ((Y > 0).sum(), close(1), tuple(NAMES))
    m = classifier(sample)
    certified_value(m)
    assert set(m.risk.worst_case_distribution().y) == {"bad", "good"}


def spoiled(value):
    frame = FRAME.astype(object)
    frame.loc[7, "income"] = value
    return frame


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": spoiled(math.nan)}, "row 7, column 'income'"),
        ({"X": spoiled(pd.NA)}, "row 7, column 'income'"),
        ({"X": spoiled(math.inf).to_numpy(float)}, "row 7, column 1"),
        ({"X": sp.csr_array(spoiled(math.nan).to_numpy(float))}, "row 7, column 1"),
        ({"X": np.ma.masked_invalid(spoiled(math.nan).to_numpy(float))}, "row 7, column 1"),
        ({"X": pl.DataFrame({"a": [1.0, None]})}, "row 1, column 'a'"),
        ({"X": spoiled("1,5")}, "'income' of X must hold real numbers"),
        ({"X": FRAME.astype({"age": "category"})}, "'age' of X"),
        ({"X": FRAME.assign(age=pd.Timestamp("2020-01-01"))}, "'age' of X must hold real numbers"),
        ({"X": X + 1j}, "real numbers"),
        ({"X": sp.csr_array(X + 1j)}, "real numbers"),
        ({"X": X[:, 0]}, "shape"),
        ({"X": X[:0]}, "no rows"),
        ({"X": [[1, 2], [3]]}, "equal length"),
        ({"X": FRAME.set_axis(list("abca"), axis=1)}, "duplicate column name 'a'"),
        ({"X": X, "y": Y[1:]}, "each of the 40 rows"),
        ({"X": X, "y": [None, *Y[1:]]}, "missing value in row 0"),
        ({"X": X, "y": np.where(Y > 0, 1, np.nan)}, "NaN"),
        ({"X": X, "y": np.where(Y > 0, "a", "b"), "positive": "A"}, "'A' is not one of the labels"),
        ({"X": X, "y": np.arange(40) % 3, "positive": 1}, "3 classes"),
        ({"X": X, "weights": -np.ones(40)}, "not negative"),
        ({"X": X, "weights": np.zeros(40)}, "not all zero"),
        ({"X": FRAME, "y": pd.Series(Y)[::-1]}, "different orders"),
        ({"X": X, "categories": [["a"]] * 3}, "categories has 3 rows"),
    ],
)
def test_bad_data_is_named(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        dro.Sample(**arguments)


@pytest.mark.parametrize(
    "arguments",
    [{"norm": 0.5}, {"label_cost": 0}, {"label_cost": math.nan}, {"feature_cost": [1, -1]}, {"category_exponent": 0.5}],
)
def test_a_bad_metric_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        dro.Metric(**arguments)


def test_shuffled_series_are_not_paired_by_position():
    shuffled = pd.Series(Y > 0)[::-1]
    with pytest.raises(ValueError, match="different orders"):
        dro.Sample(FRAME, categories={"kind": shuffled})
    with pytest.raises(ValueError, match="different orders"):
        dro.Sample(FRAME, Y)[shuffled]
    for frame in (FRAME, FRAME > 0):
        with pytest.raises(ValueError, match="frame and weights have the same index in different orders"):
            dro.Sample.from_frame(frame, weights=shuffled + 1.0)
        with pytest.raises(ValueError, match="different orders"):
            dro.Sample.from_frame(frame)[shuffled]


def test_a_sample_of_one_class_keeps_its_sign_beside_another_spelling():
    numbered = dro.Sample(X, np.where(Y > 0, 2, 1), positive=2)
    assert dro.mixture(numbered, dro.Sample(X[:3], [True] * 3)).signs[-3:].tolist() == [1, 1, 1]
    named = dro.Sample(X, np.where(Y > 0, "bad", "good"), positive="bad")
    with pytest.raises(ValueError, match="three labels"):
        dro.mixture(named, dro.Sample(X[:3], ["Bad"] * 3, positive="bad"))


@pytest.mark.parametrize("dtype", ["string", "category", pd.ArrowDtype(pa.string())], ids=str)
def test_every_text_dtype_gives_the_codes_of_a_list(dtype):
    column = ["b", None, "a", "b"]
    sample = dro.Sample(None, categories=pd.DataFrame({"c": pd.Series(column, dtype=dtype)}))
    assert sample.levels == [("c", "a"), ("c", "b"), ("c", None)]
    assert sample.categories.ravel().tolist() == column


def test_a_column_of_arrow_lists_is_refused_by_name():
    with pytest.raises(TypeError, match="'c' must have a plain name and plain levels"):
        dro.Sample.from_frame(pd.DataFrame({"c": pd.Series([[1], [2]], dtype=pd.ArrowDtype(pa.list_(pa.int8())))}))
