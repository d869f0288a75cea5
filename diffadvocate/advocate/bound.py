"""The main job: from a problem to the bracket on its hidden bias."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import jax
import numpy as np

from diffadvocate._util.keys import as_key
from diffadvocate._util.parallel import in_parallel, single_threaded_blas
from diffadvocate._util.progress import Progress
from diffadvocate.advocate.assumptions import assumptions, subjects
from diffadvocate.advocate.exact.far_ends import FarEnd, far_ends, no_limit
from diffadvocate.advocate.exact.multigrid import Multigrid, prepare, unbounded_features
from diffadvocate.advocate.exact.settings import ExactSettings
from diffadvocate.advocate.exact.side import exact_side, with_limit
from diffadvocate.advocate.input_notes import input_notes
from diffadvocate.advocate.result import DIRECTIONS, SIGNS, Direction, Result, Side, Target
from diffadvocate.distributed.cluster import ALONE, Cluster, require_cluster
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.events.reducer import Reducer
from diffadvocate.events.sample import Sample
from diffadvocate.problem.problem import Problem

if TYPE_CHECKING:
    from diffadvocate.advocate.neural.training import NeuralSettings
    from diffadvocate.advocate.paper import PaperRecipe

    Settings = ExactSettings | NeuralSettings | PaperRecipe | None

Method = Literal["auto", "exact", "neural", "paper"]
_Prepared = tuple[Sample, Multigrid | None]
_METHOD_OF_SETTINGS = {"ExactSettings": "exact", "NeuralSettings": "neural", "PaperRecipe": "paper"}


def bound(
    problem: Problem,
    method: Method = "auto",
    key: jax.Array | int | None = None,
    *,
    directions: Direction | Sequence[Direction] = DIRECTIONS,
    settings: "Settings" = None,
    progress: Progress | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Result:
    """Find how far the target can move while every check passes, and prove a limit on it.

    Args:
        problem: the channels, the target, the checks and the mismodelling.
        method: "exact" gives `found` and a proved `limit`; beyond three continuous features in a
            map, its `found` comes from a network. "neural" gives `found` alone. "auto" is exact
            unless a feature has no slope. "paper" is the published recipe, for comparison.
        key: a JAX key, or a seed. Only the networks use it.
        directions: "down", "up" or both.
        settings: the method's `ExactSettings`, `NeuralSettings` or `PaperRecipe`.
        progress: called as `progress(label, done, total)`, from one thread at a time.
        checkpoint: a folder from which a network's training resumes after an interruption.

    Returns:
        A `Result`, whose `down` and `up` hold the figures and the worst case in each direction.

    >>> import numpy as np, diffadvocate as da
    >>> x = np.random.default_rng(0).normal(size=(2, 50_000))
    >>> problem = da.Problem(
    ...     channels={"signal": {"x": x[0] + 0.5}, "control": {"x": x[1]}},
    ...     target=da.efficiency("signal"),
    ...     checks=[da.Check(da.efficiency("control"), tolerance=0.03)],
    ...     mismodelling=da.Map(["x"], range=(0, 2), max_slope={"x": 0.2}),
    ... )
    >>> round(da.bound(problem).up.limit, 2)
    0.13
    """
    require_problem(problem)
    options: dict[str, Any] = {"progress": progress, "checkpoint": checkpoint}
    return sweep([problem], method, key, directions=directions, settings=settings, **options)[0]


def sweep(
    problems: Sequence[Problem | Callable[[], Problem]],
    method: Method = "auto",
    key: jax.Array | int | None = None,
    *,
    directions: Direction | Sequence[Direction] = DIRECTIONS,
    settings: "Settings" = None,
    progress: Progress | None = None,
    checkpoint: str | PathLike[str] | None = None,
    cluster: Cluster = ALONE,
) -> list[Result]:
    """Run `bound` on several problems, such as one for each mass, faster than a loop would.

    Networks for problems of one structure train as a single `vmap`, spread over the local devices.
    The exact advocate solves the problems side by side, in threads.

    Args:
        problems: each a `Problem`, or a function that makes one.
        cluster: each of its processes makes and bounds a share of them. All get all the results.

    Returns:
        A `Result` for each problem, in order. The other arguments are those of `bound`.
    """
    require_cluster(cluster)
    method, asked = _checked_method(method, settings), checked_directions(directions)
    if checkpoint is not None and not cluster.is_alone:
        checkpoint = Path(checkpoint, f"process-{cluster.rank}-of-{cluster.processes}")

    def solved(share: Sequence[Any]) -> list[Result]:
        own = [each() if callable(each) else each for each in share]
        for problem in own:
            require_problem(problem)
        split = max(map(Reducer, own), key=lambda each: each.processes, default=Reducer())
        if split.processes > 1 and not cluster.is_alone:
            raise InputError("Split by point or by event: give the cluster to sweep or to Problem.")
        preparations = [partial(_prepared, problem, method, settings) for problem in own]
        return _solved(preparations, method, key, asked, settings, progress, checkpoint, split)

    return cluster.by_shares(solved, list(problems))


def sweep_slopes(
    problem: Problem,
    factors: Sequence[float],
    method: Method = "auto",
    key: jax.Array | int | None = None,
    *,
    directions: Direction | Sequence[Direction] = DIRECTIONS,
    settings: "Settings" = None,
    progress: Progress | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> list[Result]:
    """Run `bound` with every stated slope times each factor, sharing the passes over events.

    Returns:
        A `Result` for each factor, in order. The other arguments are those of `bound`.
    """
    require_problem(problem)
    if not all(0 < factor < np.inf for factor in factors):
        raise InputError(f"The factors must be numbers above 0, not {list(factors)}.")
    method, asked = _checked_method(method, settings), checked_directions(directions)
    with single_threaded_blas():
        sample, multigrid = _prepared(problem, method, settings)

    def steepened(factor: float) -> _Prepared:
        variant = problem.with_maps(lambda assumed: assumed.steepened(factor))
        if multigrid is None:
            return sample.restated(variant), None
        restated = multigrid.restated(variant)
        return restated.sample, restated

    preparations = [partial(steepened, factor) for factor in factors]
    return _solved(preparations, method, key, asked, settings, progress, checkpoint, sample.reducer)


def _prepared(problem: Problem, method: str, settings: Any) -> _Prepared:
    if method in ("neural", "paper"):
        if problem.nonlinear:
            raise InputError(
                f"The {method} method only reweights by maps. For shifts and parameters, leave "
                "the method out."
            )
        if method == "paper" and Reducer(problem).processes > 1:
            raise InputError("The paper method needs all the events in one process.")
        return Sample(problem), None
    return prepare(problem, settings, forced=method == "exact")


def _solved(
    preparations: Sequence[Callable[[], _Prepared]],
    method: str,
    key: jax.Array | int | None,
    asked: list[Direction],
    settings: Any,
    progress: Progress | None,
    checkpoint: str | PathLike[str] | None,
    reducer: Reducer,
) -> list[Result]:
    if reducer.processes > 1 and checkpoint is not None:
        raise InputError("A problem that is split over a cluster takes no checkpoint.")
    key = as_key(key)
    signs = [SIGNS[direction] for direction in asked]
    results: dict[int, Result] = {}
    for_networks: dict[int, tuple[Sample, list[FarEnd] | None]] = {}
    may_prove = method in ("auto", "exact")

    def begin(index: int) -> None:
        sample, multigrid = preparations[index]()
        ends = None
        if may_prove and (multigrid or not unbounded_features(sample)):
            ends = far_ends(sample, multigrid, signs, settings or ExactSettings())
        if multigrid is None or ends is None:
            for_networks[index] = sample, ends
            return
        jobs = zip(signs, ends, strict=True)
        sides = list(reducer.side_by_side(lambda job: exact_side(multigrid, *job), jobs))
        results[index] = _result(sample, "exact", asked, sides)

    label = "Solving" if may_prove else "Preparing"
    in_parallel(begin, range(len(preparations)), progress, label, reducer.side_by_side)
    if for_networks:
        indices = sorted(for_networks)
        samples = [for_networks[index][0] for index in indices]
        method, own = "paper" if method == "paper" else "neural", None if may_prove else settings
        found = _train(samples, signs, method, key, own, progress, checkpoint)
        for index, sides in zip(indices, found, strict=True):
            sample, ends = for_networks[index]
            if ends is not None:
                sides = list(map(partial(with_limit, sample), signs, sides, ends))
            else:
                reason = unbounded_features(sample) or f"the {method} method only searches"
                sides = [replace(side, notes=(no_limit(reason), *side.notes)) for side in sides]
            results[index] = _result(sample, method if ends is None else "exact", asked, sides)
    return [results[index] for index in range(len(preparations))]


def _train(
    samples: list[Sample],
    signs: list[int],
    method: str,
    key: jax.Array,
    settings: Any,
    progress: Progress | None,
    checkpoint: str | PathLike[str] | None,
) -> list[list[Side]]:
    # Imported here, so that the exact advocate does not wait for optax and flax to load.
    if method == "paper":
        from diffadvocate.advocate.paper import PaperRecipe
        from diffadvocate.advocate.paper.preset import paper_side

        recipe = settings or PaperRecipe()

        def side(index: int, sign: int) -> Side:
            own = None if checkpoint is None else Path(checkpoint, f"paper-{index}{sign:+}")
            return paper_side(samples[index], sign, key, recipe, progress, own)

        return [[side(index, sign) for sign in signs] for index in range(len(samples))]
    from diffadvocate.advocate.neural.training import NeuralSettings, neural_sides

    seed = np.asarray(jax.random.key_data(key))
    folder = None if checkpoint is None else Path(checkpoint)
    return neural_sides(samples, signs, seed, settings or NeuralSettings(), progress, folder)


def require_problem(problem: Problem) -> None:
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a Problem, not {type(problem).__name__}. For an analysis file, pass "
            "diffadvocate.load_analysis(path); for several problems, use diffadvocate.sweep."
        )


def checked_directions(directions: Direction | Sequence[Direction]) -> list[Direction]:
    asked: list[str] = [directions] if isinstance(directions, str) else list(directions)
    for direction in asked or [""]:
        if direction not in DIRECTIONS:
            raise unknown_name("direction", str(direction), DIRECTIONS)
    return [direction for direction in DIRECTIONS if direction in asked]


def _checked_method(method: str, settings: Any) -> Any:
    if method not in get_args(Method):
        raise unknown_name("method", str(method), get_args(Method))
    if settings is None:
        return method
    implied = _METHOD_OF_SETTINGS.get(type(settings).__name__)
    if implied is None or method not in ("auto", implied):
        raise InputError(f"{type(settings).__name__} are no settings for the {method} method.")
    # Effort and time say how to prove a limit, and not that there must be a grid.
    return method if implied == "exact" and settings.level is None else implied


def _result(sample: Sample, method: str, asked: Sequence[Direction], sides: list[Side]) -> Result:
    target, by_direction = sample.problem.target, dict(zip(asked, sides, strict=True))
    notes = [note for side in sides for note in side.notes]
    notes += input_notes(sample)
    return Result(
        Target(target.name, float(sample.nominal[0][0]), target.relative),
        by_direction.get("down"),
        by_direction.get("up"),
        method,
        assumptions(sample.problem, bounded=method != "paper"),
        tuple(dict.fromkeys(notes)),
        subjects(sample.problem),
    )
