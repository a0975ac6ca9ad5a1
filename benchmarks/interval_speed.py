"""Time interval LWR's default solver beside the paper's alternation, on standardized red wine."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from semireg._papers.lwr.objective import interval_lwr_coefficients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds wine_quality_red.csv")
    parser.add_argument("--lam", type=float, default=0.3)
    parser.add_argument("--queries", type=int, default=160, help="rows held out to predict")
    args = parser.parse_args()

    wine = pd.read_csv(args.folder / "wine_quality_red.csv").sample(frac=1, random_state=0)
    wine = (wine - wine.mean()) / wine.std()
    y = wine.pop("quality").to_numpy()[args.queries :]
    queries, x = np.split(wine.to_numpy(), [args.queries])

    print(f"{len(x):,} labeled rows, {len(queries)} queries, lam = {args.lam}, one thread")
    fits, seconds = {}, {}
    for solver in ["newton", "alternating"]:
        with threadpool_limits(1):
            start = time.process_time()
            fits[solver] = interval_lwr_coefficients(
                x, y, y, np.ones(len(y)), queries, lam=args.lam, loss="squared", solver=solver
            )
            seconds[solver] = time.process_time() - start
        print(f"{solver}: {1000 * seconds[solver] / len(queries):.2f} ms of CPU time per query")
    print(f"speed ratio: {seconds['alternating'] / seconds['newton']:.0f}")
    print(f"largest disagreement: {np.abs(fits['newton'] - fits['alternating']).max():.1e} SD")


if __name__ == "__main__":
    main()
