"""Two samples in one coding, their mixture, and the reweighting of one to the other's classes."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from pyomo_dro.arrays import stack_rows
from pyomo_dro.maths import numbers
from pyomo_dro.maths.labels import Classes
from pyomo_dro.maths.sample import Sample


def aligned(first: Sample, second: Sample) -> tuple[Sample, Sample]:
    """Copies of both with the same order of columns, codes of levels and spelling of classes: those of `first`."""
    for sample in (first, second):
        if not isinstance(sample, Sample):
            raise TypeError(f"Expected a Sample, not {type(sample).__name__}. Wrap the data: Sample(X, y).")
    first, second = copy(first), copy(second)
    _align_numbers(first, second)
    _align_categories(first, second)
    _align_labels(first, second)
    return first, second


def mixture(first: Sample, second: Sample, share: float | None = None) -> Sample:
    """The distribution ``share * first + (1 - share) * second``, with the columns and labels of `first`.

    Without `share`, each sample counts in proportion to its rows, as if the two tables were one.
    """
    first, second = aligned(first, second)
    share = len(first) / (len(first) + len(second)) if share is None else numbers.nonnegative(share, "share")
    if share > 1:
        raise ValueError(f"share must be from 0 to 1, but is {share}.")
    weights = np.concatenate([share * first.weights, (1 - share) * second.weights])
    coded = None
    if first.coded is not None and second.coded is not None:
        coded = replace(first.coded, codes=np.vstack([first.coded.codes, second.coded.codes]))
    mixed = first.moved(np.zeros(len(weights), np.intp), weights, X=stack_rows([first.X, second.X]), coded=coded)
    if first.y is not None and second.y is not None:
        mixed._set(y=np.concatenate([first.y, second.y]))
    return mixed


def match_classes(sample: Sample, like: Sample) -> Sample:
    """`sample`, reweighted so that each class has the probability that it has in `like`.

    Two centres must agree on that when the label cost is infinite.
    """
    like, coded = aligned(like, sample)
    weights, labels, targets = sample.weights.copy(), class_codes(like, coded), like.weights
    for code in (0, 1):
        rows, target = labels[1] == code, targets[labels[0] == code].sum()
        if target > 0 and not weights[rows].any():
            label = like._labels()[labels[0] == code].tolist()[0]
            raise ValueError(f"The sample has no row of the class {label!r}, so no reweighting can match it.")
        weights[rows] *= target / (weights[rows].sum() or 1.0)
    return sample.moved(np.arange(len(sample)), weights)


def class_codes(first: Sample, second: Sample) -> tuple[Any, Any]:
    """0 or 1 for each row of two aligned samples."""
    labels = np.concatenate([first._labels(), second._labels()])
    codes = Classes.of(labels, labels[:1].tolist()[0]).signs(labels) < 0
    return codes[: len(first)].astype(np.intp), codes[len(first) :].astype(np.intp)


def _align_numbers(first: Sample, second: Sample) -> None:
    if first.named and second.named:
        _same_names(first.columns, second.columns, "column")
        second._set(X=second.ordered_like(first).X)
    elif len(first.columns) != len(second.columns):
        raise ValueError(f"The samples have {len(first.columns)} and {len(second.columns)} numeric columns.")
    source = second if second.named and not first.named else first
    for sample in (first, second):
        sample._set(columns=source.columns, named=source.named)


def _align_categories(first: Sample, second: Sample) -> None:
    _same_names(first.category_columns, second.category_columns, "categorical column")
    if first.coded is not None and second.coded is not None:
        columns, others = first.coded.columns, dict(zip(second.coded.columns, second.coded.choices, strict=True))
        choices = tuple(
            tuple(dict.fromkeys(own + others[column])) for column, own in zip(columns, first.coded.choices, strict=True)
        )
        second._set(coded=second.coded.recoded(columns, choices, "The first sample"))
        first._set(coded=replace(first.coded, choices=choices))


def _same_names(first: tuple[Any, ...], second: tuple[Any, ...], kind: str) -> None:
    for names, others, lacking in ((first, set(second), "second"), (second, set(first), "first")):
        for name in names:
            if name not in others:
                raise ValueError(f"The {lacking} sample lacks the {kind} {name!r}.")


def _align_labels(first: Sample, second: Sample) -> None:
    if first.y is None or second.y is None:
        if first.y is not second.y:
            raise ValueError("One sample has labels and the other has none.")
        return
    found = [set(first.y.tolist()), set(second.y.tolist())]
    if max(map(len, found)) > 2:  # regression targets
        return
    positives = list(dict.fromkeys(sample.positive for sample in (first, second) if sample.positive is not None))
    spellings = found[0] | found[1] | set(positives)
    is_boolean = [all(isinstance(label, bool) for label in labels) for labels in found]
    # Each sample has its own spelling, and must say which class is positive. True equals 1, but means "positive".
    if len(spellings) > 2 or (is_boolean[0] != is_boolean[1] and not (spellings <= {0, 1} or spellings <= {-1, 1})):
        if len(positives) == 1 and all(s.positive is not None for s in (first, second)) and len(spellings) > 2:
            raise ValueError(f"The samples have three labels between them: {sorted(map(str, spellings))}.")
        second._set(y=first.classes.spell(second.signs, first.y))
        positives = [first.classes.positive]
    elif len(positives) == 2:
        raise ValueError(f"The samples disagree on the positive class: {positives[0]!r} and {positives[1]!r}.")
    for sample in (first, second):
        vars(sample).pop("classes", None)
    if positives or spellings <= {0, 1} or spellings <= {-1, 1}:
        positive = positives[0] if positives else None
        classes = Classes.of(np.concatenate([first.y, second._labels()]), positive)
        for sample in (first, second):
            sample._set(positive=positive, classes=classes)
