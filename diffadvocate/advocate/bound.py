"""The main job: from a problem to the bracket on its hidden bias."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import jax
import numpy as np

from diffadvocate._util.keys import as_key
from diffadvocate._util.parallel import in_parallel, single_threaded_blas
from diffadvocate._util.progress import Progress
from diffadvocate.advocate.assumptions import assumptions, on_data, subjects
from diffadvocate.advocate.binned import bin_problems, with_bins
from diffadvocate.advocate.exact.far_ends import FarEnd, far_ends, no_limit
from diffadvocate.advocate.exact.multigrid import Multigrid, prepare, unbounded_features
from diffadvocate.advocate.exact.settings import ExactSettings
from diffadvocate.advocate.exact.side import exact_side, with_limit
from diffadvocate.advocate.input_notes import input_notes
from diffadvocate.advocate.interval.estimate import Estimate
from diffadvocate.advocate.interval.figures import checked_level
from diffadvocate.advocate.interval.finish import interval_of
from diffadvocate.advocate.interval.holding import Held, held
from diffadvocate.advocate.result import DIRECTIONS, SIGNS, Direction, Result, Side, Target
from diffadvocate.distributed.cluster import ALONE, Cluster, require_cluster
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.events.reducer import Reducer
from diffadvocate.events.sample import Sample
from diffadvocate.problem.binned import target_axes
from diffadvocate.problem.problem import Problem

if TYPE_CHECKING:
    from diffadvocate.advocate.neural.training import NeuralSettings
    from diffadvocate.advocate.paper import PaperRecipe

    Settings = ExactSettings | NeuralSettings | PaperRecipe | None

Method = Literal["auto", "exact", "neural", "paper"]
_Prepared = tuple[Sample, Multigrid | None]
_METHOD_OF_SETTINGS = {"ExactSettings": "exact", "NeuralSettings": "neural", "PaperRecipe": "paper"}


class _Request(NamedTuple):
    method: str
    key: jax.Array | int | None
    cl: float
    asked: list[Direction]
    settings: Any
    progress: Progress | None


def bound(
    problem: Problem,
    method: Method = "auto",
    key: jax.Array | int | None = None,
    *,
    cl: float = 0.95,
    directions: Direction | Sequence[Direction] = DIRECTIONS,
    settings: "Settings" = None,
    progress: Progress | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Result:
    """Find how far the target can move while every check passes, and give the interval to quote.

    Args:
        problem: the channels, the target, the checks and the mismodelling.
        method: "exact" gives `found` and a proved `limit`; beyond three continuous features in a
            map, its `found` comes from a network. "neural" gives `found` alone. "auto" is exact
            unless a feature has no slope. "paper" is the published recipe, for comparison.
        key: a JAX key, or a seed. Only the networks use it.
        cl: the confidence level of the interval. Statistical checks are held at that level too.
        directions: "down", "up" or both. With one, the interval is one-sided.
        settings: the method's `ExactSettings`, `NeuralSettings` or `PaperRecipe`.
        progress: called as `progress(label, done, total)`, from one thread at a time.
        checkpoint: a folder from which a network's training resumes after an interruption.

    Returns:
        A `Result`. Its `interval` is the figure to quote, and its `down` and `up` hold the proved
        limit and the worst case in each direction.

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
    options: dict[str, Any] = {"cl": cl, "progress": progress, "checkpoint": checkpoint}
    return sweep([problem], method, key, directions=directions, settings=settings, **options)[0]


def sweep(
    problems: Sequence[Problem | Callable[[], Problem]],
    method: Method = "auto",
    key: jax.Array | int | None = None,
    *,
    cl: float = 0.95,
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
    request = _Request(method, key, checked_level(cl), asked, settings, progress)
    if checkpoint is not None and not cluster.is_alone:
        checkpoint = Path(checkpoint, f"process-{cluster.rank}-of-{cluster.processes}")

    def solved(share: Sequence[Any]) -> list[Result]:
        own = [each() if callable(each) else each for each in share]
        for problem in own:
            require_problem(problem)
        split = max(map(Reducer, own), key=lambda each: each.processes, default=Reducer())
        if split.processes > 1 and not cluster.is_alone:
            raise InputError("Split by point or by event: give the cluster to sweep or to Problem.")
        parts = [[problem, *bin_problems(problem)] for problem in own]
        preparations = [
            partial(_prepared, part, method, settings) for each in parts for part in each
        ]
        answers = iter(_solved(preparations, request, checkpoint, split))
        results = []
        for problem, *bins in parts:
            (whole, _), *of_bins = itertools.islice(answers, 1 + len(bins))
            results.append(with_bins(problem, whole, of_bins, request.settings) if bins else whole)
        return results

    return cluster.by_shares(solved, list(problems))


def sweep_slopes(
    problem: Problem,
    factors: Sequence[float],
    method: Method = "auto",
    key: jax.Array | int | None = None,
    *,
    cl: float = 0.95,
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
    if target_axes(problem.target):
        variants = [problem.with_maps(methodcaller("steepened", factor)) for factor in factors]
        options: dict[str, Any] = {"cl": cl, "progress": progress, "checkpoint": checkpoint}
        return sweep(variants, method, key, directions=directions, settings=settings, **options)
    method, asked = _checked_method(method, settings), checked_directions(directions)
    request = _Request(method, key, checked_level(cl), asked, settings, progress)
    with single_threaded_blas():
        sample, multigrid = _prepared(problem, method, settings)

    def steepened(factor: float) -> _Prepared:
        variant = problem.with_maps(lambda assumed: assumed.steepened(factor))
        if multigrid is None:
            return sample.restated(variant), None
        restated = multigrid.restated(variant)
        return restated.sample, restated

    preparations = [partial(steepened, factor) for factor in factors]
    return [result for result, _ in _solved(preparations, request, checkpoint, sample.reducer)]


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
    request: _Request,
    checkpoint: str | PathLike[str] | None,
    reducer: Reducer,
) -> list[tuple[Result, Estimate | None]]:
    if reducer.processes > 1 and checkpoint is not None:
        raise InputError("A problem that is split over a cluster takes no checkpoint.")
    method, key, cl, asked, settings, progress = request
    key, signs = as_key(key), [SIGNS[direction] for direction in asked]
    answers: dict[int, tuple[Result, Estimate | None]] = {}
    for_networks: dict[int, tuple[Held, list[FarEnd] | None]] = {}
    may_prove = method in ("auto", "exact")

    def begin(index: int) -> None:
        own = held(*preparations[index](), cl, fits=method != "paper")
        sample, multigrid, ends = own.sample, own.multigrid, None
        if may_prove and (multigrid or not unbounded_features(sample)):
            ends = far_ends(sample, multigrid, signs, settings or ExactSettings())
        if multigrid is None or ends is None:
            for_networks[index] = own, ends
            return
        jobs = zip(signs, ends, strict=True)
        sides = list(reducer.side_by_side(lambda job: exact_side(multigrid, *job), jobs))
        answers[index] = _result(own, "exact", request, sides, ends), own.estimate

    label = "Solving" if may_prove else "Preparing"
    in_parallel(begin, range(len(preparations)), progress, label, reducer.side_by_side)
    if for_networks:
        indices = sorted(for_networks)
        samples = [for_networks[index][0].sample for index in indices]
        method, theirs = "paper" if method == "paper" else "neural", None if may_prove else settings
        found = _train(samples, signs, method, key, theirs, progress, checkpoint)
        for index, sample, sides in zip(indices, samples, found, strict=True):
            own, ends = for_networks[index]
            if ends is not None:
                sides = list(map(partial(with_limit, sample), signs, sides, ends))
            else:
                reason = unbounded_features(sample) or f"the {method} method only searches"
                sides = [replace(side, notes=(no_limit(reason), *side.notes)) for side in sides]
            result = _result(own, method if ends is None else "exact", request, sides, ends)
            answers[index] = result, own.estimate
    return [answers[index] for index in range(len(preparations))]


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


def _result(
    own: Held, method: str, request: _Request, sides: list[Side], ends: list[FarEnd] | None
) -> Result:
    sample, by_direction, interval = own.sample, dict(zip(request.asked, sides, strict=True)), None
    if ends is not None:
        by_sign = dict(zip((SIGNS[each] for each in request.asked), ends, strict=True))
        interval = interval_of(own, request.cl, by_sign, [side.limit_error for side in sides])
    target = sample.problem.target
    notes = [note for side in sides for note in side.notes]
    notes += input_notes(sample)
    return Result(
        Target(target.name, float(sample.nominal[0][0]), target.relative),
        by_direction.get("down"),
        by_direction.get("up"),
        method,
        (*assumptions(sample.stated, bounded=method != "paper"), *on_data(sample)),
        tuple(dict.fromkeys(notes)),
        subjects(sample.problem),
        interval,
        own.agreement,
    )
