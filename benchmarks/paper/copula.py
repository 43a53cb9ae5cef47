"""Synthetic rows from a Gaussian copula with a table's own marginals."""

import numpy as np
import pandas as pd
from scipy.stats import norm
from statsmodels.distributions.copula.api import GaussianCopula


def synthesise(features, positive, rng):
    """As many rows as given, and their classes. To the copula, the class is a column like any other.

    Each column is put in order, with ties at random. The copula gets the correlations of the normal scores of those
    ranks, and its draws are read back through the same orders.
    """
    rows, columns = len(features), [*(features[name] for name in features), pd.Series(positive)]
    orders = [np.lexsort([rng.random(rows), *_keys(column, positive)]) for column in columns]
    scores = norm.ppf((np.argsort(orders, axis=1) + 0.5) / rows)
    copula = GaussianCopula(np.corrcoef(scores), k_dim=len(orders), allow_singular=True)
    ranks = np.minimum(copula.rvs(rows, rng=rng) * rows, rows - 1).astype(int)
    *drawn, classes = (
        column.iloc[order[picks]].reset_index(drop=True)
        for column, order, picks in zip(columns, orders, ranks.T, strict=True)
    )
    return pd.concat(drawn, axis=1), classes.to_numpy()


def _keys(column, positive):
    """Levels have no order of their own. Their share of positive rows is one that a correlation can express."""
    if pd.api.types.is_numeric_dtype(column):
        return [column.to_numpy(float)]
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    return [codes, (np.bincount(codes, positive) / np.bincount(codes))[codes]]
