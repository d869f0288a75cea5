"""Does the limit hold against every allowed w, and how closely? On small, hard, random problems.

python experiments/gridless_study.py --out DIR
"""

import numpy as np
from hard_problems import gridless_optimum, hard_problem
from matplotlib.figure import Figure
from options import experiment_parser, save

import diffadvocate as da
from diffadvocate.advocate.exact.far_ends import far_ends
from diffadvocate.advocate.exact.multigrid import prepare
from diffadvocate.advocate.proof.search.prover import Proved


def proof_of(problem: da.Problem, sign: int, settings: da.ExactSettings | None = None) -> Proved:
    """As `bound` makes it, but without the search for found, which would train many networks."""
    (end,) = far_ends(*prepare(problem, settings), [sign], settings or da.ExactSettings())
    return end.proved


def main() -> None:
    parser = experiment_parser(__doc__.splitlines()[0], quick="four problems")
    options = parser.parse_args()
    count = 4 if options.quick else 500
    seeds = range(count * options.seed, count * (options.seed + 1))
    cases = [hard_problem(seed, 600 if seed % 5 == 4 else 250) for seed in seeds]
    optima = np.array([gridless_optimum(case) for case in cases])
    ratios = np.array([proof_of(case.problem, case.sign).limit for case in cases]) / optima
    print(
        f"limit / optimum − 1: least {ratios.min() - 1:.1e}, median {np.median(ratios) - 1:.1e},",
        f"most {ratios.max() - 1:.1e}, in {len(cases)} problems",
    )
    figure = Figure(layout="constrained")
    panel = figure.subplots()
    panel.plot([case.points.shape[1] for case in cases], ratios, "o", alpha=0.3)
    panel.axhline(1, color="0.6")
    panel.set(xlabel="features", ylabel="limit / optimum over all maps")
    record = {"kinds": [case.kind for case in cases], "optima": optima, "ratios": ratios}
    save(options.out, record, {"ratios": figure})


if __name__ == "__main__":
    main()
