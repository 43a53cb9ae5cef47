import numpy as np
import pandas as pd


def raw_data(rows=80, seed=0):
    """Three columns in very different units, and labels of 0 and 1."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(rows, 3))
    return Z * [0.1, 1, 30] + [1, -2, 100], (Z @ [2, -1, 1] + rng.logistic(size=rows) > 0).astype(int)


def loans(rows=80, seed=0):
    X, y = raw_data(rows, seed)
    rng = np.random.default_rng(seed + 1)
    home = np.where(rng.random(rows) < 0.3 + 0.4 * y, "own", rng.choice(["rent", "other"], rows))
    frame = pd.DataFrame({"rate": X[:, 0], "home": home, "debt": X[:, 1], "income": X[:, 2]})
    return frame, np.array(["default", "paid"])[y]
