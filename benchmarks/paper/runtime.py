"""The paper's Figure 3: the CPU time of one fit against the numbers of columns and of rows.

python -m benchmarks.paper.runtime --image docs/images/runtime.png

The paper's sizes are --repeats 25 --columns 20 40 60 80 100 120 140 160 180 --rows 100 200 300 ... 1000.
Kept timings are reused: empty the cache to measure again.
"""

import json
import time

import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from benchmarks.paper import study
from benchmarks.paper.artificial import DRAWN, draw
from benchmarks.paper.methods import Setting, fit

ATTACK, RADIUS, SHARE, REACH = 0.2, 0.06, 0.6, 0.01
FIXED_ROWS, FIXED_COLUMNS = 200, 100
GAP = 1e-4
SETTINGS = {
    "Naive": Setting(0.0),
    "Adv": Setting(ATTACK),
    "Adv+Syn": Setting(ATTACK, share=SHARE),
    "Adv+DRO": Setting(ATTACK, RADIUS),
    "Adv+DRO+Syn": Setting(ATTACK, approximation="static", reach=REACH),
    "Exact": Setting(ATTACK, approximation="exact", reach=REACH),
    "Mixture ball": Setting(ATTACK, RADIUS, SHARE),
}


def measure(rows, columns, repeat):
    """From samples to the loaded solution. Each method gets new ones, so that none finds their distance kept."""
    found = []
    for method, setting in SETTINGS.items():
        real, synthetic, _ = draw(repeat, columns, rows, rows, test_rows=1)
        started = time.process_time()
        status = fit(setting, real, synthetic, GAP).status
        found.append({"method": method, "status": status, "seconds": time.process_time() - started})
    return found


def kept_or_measured(cache, *case):
    path = cache / "runtime-{}x{}-{}.json".format(*case)
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(*case)))
    return json.loads(path.read_text())


def picture(curves, path):
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    titles = {"columns": f"{FIXED_ROWS} rows in each sample", "rows": f"{FIXED_COLUMNS} columns"}
    for axes, (varied, seconds) in zip(figure.subplots(1, 2, sharey=True), curves.items(), strict=True):
        for method, style in DRAWN.items():
            axes.semilogy(seconds.index, seconds[method], style, markersize=5, label=method)
        axes.set(xlabel=varied, title=titles[varied], xticks=seconds.index)
    figure.axes[0].set_ylabel("CPU seconds")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=100)


def main(argv=None):
    parser = study.options(__doc__, repeats=2)
    parser.add_argument("--columns", type=int, nargs="+", default=[20, 100, 180])
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 200, 500])
    parser.add_argument("--image", help="write the figure to this file")
    arguments = parser.parse_args(argv)
    sizes = {
        "columns": {columns: (FIXED_ROWS, columns) for columns in arguments.columns},
        "rows": {rows: (rows, FIXED_COLUMNS) for rows in arguments.rows},
    }
    curves = {}
    measure(10, 2, 0)  # the first fits import modules
    with threadpool_limits(1):
        for varied, cases in sizes.items():
            records = pd.DataFrame(
                {varied: size} | record
                for repeat in range(arguments.repeats)
                for size, case in cases.items()
                for record in kept_or_measured(arguments.cache, *case, repeat)
            )
            curves[varied] = records.pivot_table("seconds", varied, "method")[list(SETTINGS)]
            print(f"Mean CPU seconds:\n\n{study.markdown(curves[varied].round(3))}")
            print("Not certified:", records[records.status != "optimal"].method.value_counts().to_dict(), "\n")
    if arguments.image:
        picture(curves, arguments.image)


if __name__ == "__main__":
    main()
