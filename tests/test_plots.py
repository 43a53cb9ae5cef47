import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from pyomo_dro import Sample, plots
from pyomo_dro.estimators import RobustClassifier, RobustClassifierCV
from pyomo_dro.scoring import attacked_error
from tests.estimator_support import raw_data

X, y = raw_data(30)
NOT_MATHS = r"_cost in $\nonsense{$"


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn_legend(ax):
    ax.figure.savefig(io.BytesIO(), dpi=20)  # fails if a name is read as mathematics
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_attack_curve(ax):
    model = RobustClassifier().fit(X, y)
    plots.plot_attack_curve({NOT_MATHS: model}, X, y, [0.1, 0], ax=ax)
    assert list(ax.lines[0].get_ydata()) == [attacked_error(model, X, y, attack_radius=r) for r in (0, 0.1)]
    assert drawn_legend(ax) == [NOT_MATHS]


def test_validation_curve(ax):
    search = RobustClassifierCV(radii=[0.01, 0.1], cv=2, progress=False).fit(X, y)
    plots.plot_validation_curve(search, ax=ax)
    assert [*ax.lines[0].get_ydata(), *ax.lines[1].get_ydata()] == list(search.cv_results_["mean_test_score"])
    assert drawn_legend(ax) == ["label cost 2", "label cost inf", "chosen"]


def test_bounds(ax):
    model = RobustClassifier().fit(X, y, auxiliary=np.arange(30) >= 15)
    upper, lower = (line.get_ydata() for line in plots.plot_bounds(model.results_, ax=ax).lines)
    assert upper[0] > lower[0] + 1e-4
    assert [upper[-1], lower[-1]] == pytest.approx([model.worst_case_loss_] * 2, abs=2e-6)


def test_worst_case_shows_flips_and_the_boundary(ax):
    frame, labels = pd.DataFrame(X[:, :2], columns=[NOT_MATHS, "b"]), np.where(y, "yes", NOT_MATHS)
    model = RobustClassifier(radius=0.5 / 30, label_cost=0.25).fit(frame, labels)
    worst = model.worst_case_distribution()
    plots.plot_worst_case(Sample(frame, labels), worst, coef=model.coef_, intercept=model.intercept_, ax=ax)
    rings = np.vstack([ax.collections[number].get_offsets() for number in (1, 4)])
    assert 2 <= len(rings) <= 3  # the budget flips two rows' worth of mass
    ends = np.array([ax.lines[0].get_xy1(), ax.lines[0].get_xy2()])
    assert ends @ model.coef_[0] + model.intercept_ == pytest.approx(0, abs=1e-9)
    assert drawn_legend(ax) == [NOT_MATHS, "yes", "worst case", "boundary"]


def test_distant_mass_stays_on_the_frame(ax):
    center = Sample(X[:, :2])
    plots.plot_worst_case(center, center.split(0, 1e-4, np.array([1e6, 0])), ax=ax)
    assert X[:, 0].max() < ax.collections[2].get_offsets()[0, 0] < ax.get_xlim()[1] < 2
    assert drawn_legend(ax)[-1] == "mass 0.0001, far out"
    with pytest.raises(ValueError, match="two numeric columns"):
        plots.plot_worst_case(Sample(X), Sample(X))
