"""Replicate Tables 5.1 to 5.3 of Rwebangira and Lafferty (2009), with the paper's estimators."""

import argparse
import time
from functools import partial
from itertools import product, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from semireg import datasets, evaluate, llr, llsr, wkr

PAPER_LLSR = partial(llsr, form="paper")

# Each estimator, the settings of its figure in the paper, and its entry in Table 5.1.
GONG = {
    "WKR": (wkr, {"h": 1 / 128}, 25.67),
    "LLR": (llr, {"h": 1 / 128}, 14.39),
    "LLSR": (PAPER_LLSR, {"h": 1 / 512, "gamma": 1}, 7.99),
}
NOISES = {"SD 0.1": 0.1, "variance 0.1": 0.1**0.5}
STALLED = 1 / 8  # a bandwidth this wide smooths the waves away

METHODS = {"LLSR": PAPER_LLSR, "WKR": "wkr", "LLR": "llr", "LL-Reg": "llreg"}
# The paper gives no neighbour count for LL-Reg, so a second one shows how much it matters.
WIDER = {"LL-Reg, 40 neighbours": ("llreg", {"neighbors": 40})}
# The file, formula, labels kept, scaling and repeats; then the paper's error and OPT by method.
REAL = {
    "Alligators": (
        ("alligators.csv", "weight ~ length", 10, "none", 100),
        ["288±176", "209±162", "336±210", "324±211", "207±140", "207±140", "289±222", "248±157"],
    ),
    "Smoke": (
        ("smoke.csv", "mortality ~ smoking", 10, "none", 100),
        ["82±13", "79±13", "83±19", "80±15", "82±12", "80±13", "82±14", "70±6"],
    ),
    "Autompg": (
        ("auto_mpg.csv", "mpg ~ . - car_name", 100, "standardize", 10),
        ["50±2", "49±1", "57±3", "57±3", "53±3", "52±3", "53±4", "51±2"],
    ),
}


def gong(seeds: int) -> None:
    print(f"Table 5.1: squared errors against the true curve, summed over 800 rows; {seeds} seeds")
    print("| Noise | Settings | Method | Paper | Median | Quartiles | Mean | Wins | Stalls |")
    for reading, noise in NOISES.items():
        samples = [datasets.make_gong(noise=noise, seed=seed) for seed in range(seeds)]
        for how in ("paper's", "halving"):
            errors, stalls = {name: [] for name in GONG}, dict.fromkeys(GONG, 0)
            for df, (name, (estimator, fixed, _)) in product(samples, GONG.items()):
                settings = {"search": "halving"} if how == "halving" else fixed
                fit = estimator("y ~ x", df, scaling="none", **settings)
                errors[name].append(((fit.fittedvalues - df["truth"]) ** 2).sum())
                stalls[name] += fit.settings["h"] >= STALLED
            winners = pd.DataFrame(errors).idxmin(axis=1)
            for name, own in errors.items():
                low, median, high = np.quantile(own, [0.25, 0.5, 0.75])
                print(
                    f"| {reading} | {how} | {name} | {GONG[name][2]} | {median:.1f} | {low:.1f} to "
                    f"{high:.1f} | {np.mean(own):.1f} | {(winners == name).sum()} | "
                    f"{stalls[name] if how == 'halving' else ''} |",
                    flush=True,
                )


def real(folder: Path) -> None:
    print("Tables 5.2 and 5.3: the root of the summed squared errors, then the RMSE")
    print("| Data | Method | Paper | Ours | Paper OPT | Our OPT | RMSE | OPT RMSE | Verdict |")
    for data, ((file, formula, kept, scaling, repeats), published) in REAL.items():
        df = pd.read_csv(folder / file)
        methods = METHODS | WIDER if len(df) > 40 else METHODS
        options = {"repeats": repeats, "methods": methods, "scaling": scaling, "search": "grid"}
        table = evaluate(formula, df, n_labeled=kept, **options).to_frame().loc[kept]
        root = (len(df) - kept) ** 0.5
        for name, tuned, opt in zip_longest(methods, published[::2], published[1::2], fillvalue=""):
            row = table.loc[name]
            pairs = [(row[key], row[f"{key}_sd"]) for key in ("rmse", "opt")]
            sums = [f"{root * mean:.0f}±{root * sd:.0f}" for mean, sd in pairs]
            means = [f"{mean:#.3g}±{sd:.{1 if mean > 10 else 2}f}" for mean, sd in pairs]
            verdict = row["failure"] or row["verdict"]
            cells = [data, name, tuned, sums[0], opt, sums[1], *means, verdict]
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds alligators.csv, smoke.csv, auto_mpg.csv")
    parser.add_argument("--seeds", type=int, default=20, help="of the Gong data")
    parser.add_argument("--only", choices=["gong", "real"])
    args = parser.parse_args()
    if args.only != "real":
        gong(args.seeds)
    if args.only != "gong":
        real(args.folder)
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
