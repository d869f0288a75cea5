"""A problem made ready for the advocates, with its measurements laid out as rows."""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.optimize

from diffadvocate.errors import InputError
from diffadvocate.events.changed.passes import Passes
from diffadvocate.events.changed.secants import probe_changes
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.layout import addends
from diffadvocate.events.observations import observations_of, with_numbers
from diffadvocate.events.readout import Reading, Readout, nominal_values
from diffadvocate.events.recorded import read_data
from diffadvocate.events.reducer import add
from diffadvocate.events.sketch import Odds, joined, odds, with_newcomers
from diffadvocate.events.stand_ins import NAME, StandIns
from diffadvocate.events.stream import HALVES, Part, Stream
from diffadvocate.problem.bases import Basis
from diffadvocate.problem.check import Condition
from diffadvocate.problem.fractions import Combination
from diffadvocate.problem.measurement import Measurement
from diffadvocate.problem.mismodellings.protocol import Count
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.weighting import Shapes, Weighting

# Until it has its stand-ins, a statistical check allows this many errors.
WIDE = 5

Bases = dict[str, Basis]


class UnfixedScaleError(InputError):
    """A map can shrink to nothing without any check noticing."""


def _totals(chunk: Chunk, bases: Bases, thinning: Odds | None) -> tuple:
    """Σu, the sums at w = 1 and as given, the bases' shares and, with odds, a lottery."""
    shares = {name: chunk.shares(name, basis) for name, basis in bases.items()}
    lottery = thinning and chunk.compiled(Chunk.lottery, chunk, *thinning)
    at_one = chunk.sums()
    given = at_one if chunk.corrections is None else chunk.sums(chunk.corrections)
    return chunk.counted.sum(), (at_one, given), shares, lottery


class Sample(Stream):
    """The rows are the bins of the target, then of the checks, then of the spectators."""

    def __init__(self, problem: Problem, foresee: Callable[[Stream], Bases] | None = None) -> None:
        """`foresee` names bases whose shares will be needed, so that they cost no further pass."""
        super().__init__(problem)
        self.shares: WeakKeyDictionary[Basis, dict[Part, np.ndarray]] = WeakKeyDictionary()
        """Where the sums are linear: the sums with w set to each function of a basis."""
        self.remembered: dict[Any, Any] = {}
        """What advocates work out from the events alone. Restated samples share it."""
        bases = foresee(self) if foresee else {}
        is_changed = problem.nonlinear and not self.has_linear_sums
        self.passes = Passes(bases, len(self.sum_channels)) if is_changed else None
        """Where a mismodelling is more than a factor, it makes the passes and remembers them."""
        self._total_up(bases if self.has_linear_sums else {})
        self._require_effective_companions()
        counts = {name: Count(s.rows, s.size, s.total_weight) for name, s in self.surveys.items()}
        self.notes = [n for name, each in problem.maps.items() for n in each.review(name, counts)]
        """What the mismodellings have to say of these events."""
        self._lay_out_rows()
        self.recorded = read_data(self, self.nominal_sums["all"])
        self.stand_ins: StandIns | None = None
        self.combination: Combination | None = None
        """With stand-ins, the function of the last check, which holds their weighted sums."""
        self.fitted_sums = self.nominal_sums["all"]
        """Those that fit the data best. A search measures its precision from them."""
        self.fitted: list[Shapes] = []
        """The maps on a grid that give them, if there are data. They pass with room to spare."""
        self.stated = self.problem
        """The problem without that check."""
        self._set_intervals()
        self.reducer.require_same(f"the intervals {np.float32(self.intervals).tolist()}")
        self.migrating, self.unmoved = probe_changes(self, self.sketch)
        """The channels whose events cross cuts or bin edges; and each map that moves events, with
        the measurements of its channels that it never moves."""

    @property
    def migrates(self) -> bool:
        """Whether any sums change in steps."""
        return bool(self.migrating)

    def restated(self, problem: Problem) -> "Sample":
        """The same events and measurements, for a problem with other slopes or intervals."""
        other = copy.copy(self)
        other.problem = other.stated = problem
        other._set_intervals()
        return other

    def holding(self, stand_ins: StandIns | None) -> "Sample":
        """The same events, with these hard checks in place of the statistical ones."""
        if stand_ins is None:
            return self
        other, observed, count = copy.copy(self), self.observed, len(self.problem.checks)
        other.stand_ins = stand_ins
        other.combination, ends = stand_ins.combination(observed, self.check_rows.stop)
        combined = np.unique(observed.owners[stand_ins.weights.any(axis=0)])
        sums = dict.fromkeys(term for n in combined for term in self.measurements[n].sums)
        if sums:
            measurement = Measurement(NAME, list(sums), other.combination)
            check = Condition(measurement, interval=list(ends[:, len(observed.rows) :]))
            other.problem = self.problem.with_checks([*self.problem.checks, check])
            other.measurements = list(self.measurements)
            other.measurements.insert(1 + count, measurement)
            other._nominal_readings = {}
            other._lay_out_rows()
        else:
            other.combination = None
        other._set_intervals(ends[:, : len(observed.rows)])
        return other

    @property
    def observed_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose prediction is compared with a value in data; and with counts of events."""
        flags = np.zeros((2, self.rows[-1].stop), bool)
        for check, rows in zip(self.problem.checks, self.rows[1:], strict=False):
            is_absolute = check.observed is not None and not check.measurement.relative
            flags[:, rows] = [[is_absolute or check.data is not None], [check.data is not None]]
        return flags[0], flags[1]

    def read(self, part: Part, sums: np.ndarray) -> Reading:
        return self.readout.read(sums, self.nominal_sums[part])

    def read_shifts(self, part: Part, sums: np.ndarray) -> Reading:
        """As `read`, but quicker; only `nominal_slope` may be that of w = 1."""
        if not all(map(self.readout.is_fractional, range(len(self.measurements)))):
            return self.read(part, sums)
        if part not in self._nominal_readings:
            self._nominal_readings[part] = self.read(part, self.nominal_sums[part])
        at_one, change = self._nominal_readings[part], sums - self.nominal_sums[part]
        return at_one._replace(
            numerator=at_one.numerator + at_one.numerator_slope @ change,
            denominator=at_one.denominator + at_one.denominator_slope @ change,
        )

    def weighting(self, shapes: Shapes) -> Weighting:
        problem = self.problem
        maps = problem.allowed.items()
        features = {name: tuple(each.features) for name, each in maps}
        uses = {
            name: problem.applications(name)
            for name in problem.channels
            if not problem.is_exact(name)
        }
        moving = {n: tuple(m.names) for n, m in maps if n in problem.nonlinear}
        spellings = {n: s for n, s in self.spellings.items() if any(pairs.size for pairs in s)}
        tables = {name: table for name, table in problem.tables.items() if table.in_weights}
        return Weighting(shapes, features, uses, moving, spellings, tables)

    def unchanged_w(self, channel: str) -> float:
        """It is 1, except that a hidden background is absent."""
        return float(channel not in self.problem.backgrounds)

    def tightened(self, share: float) -> np.ndarray:
        """The checks' intervals, with each end moved inwards by this share of its width."""
        return self.intervals + np.array([[share], [-share]]) * self.check_widths

    def checks_of(self, rows: np.ndarray) -> list[str]:
        """The names of the checks that own the rows marked true among the checks' rows."""
        marked = np.r_[False, rows]
        pairs = zip(self.problem.checks, self.rows[1:], strict=False)
        return [check.name for check, span in pairs if marked[span].any()]

    def has_linear_terms(self, index: int) -> bool:
        """Whether that measurement's sums are linear in the maps."""
        sums = self.measurements[index].sums
        return all(self.problem.is_linear(term.channel) for term in sums)

    @property
    def is_fractional(self) -> bool:
        return all(self.fractional)

    def labels(self, index: int) -> list[str]:
        """What to call each row of one measurement."""
        rows = self.rows[index].stop - self.rows[index].start
        for term in self.measurements[index].sums:
            if term.size == rows:
                return term.labels()
        return [""] if rows == 1 else [f"entry {row}" for row in range(rows)]

    def sketch_under(self, part: Part, shapes: Shapes, sums: np.ndarray) -> Iterator[Chunk]:
        """The sketch, with a fair share of the events that `shapes` move into their `sums`."""
        growths = np.abs(sums) / np.where(self._sum_sizes > 0, self._sum_sizes, np.inf)
        for name in self.channels:
            if name in self.migrating and not self.is_small(name):
                growth = growths[np.array(self.sum_channels) == name].max(initial=1)
                yield from with_newcomers(self, part, name, shapes, growth)
            else:
                yield from (c for c in self.sketch if c.channel == name and c.is_in(part))

    def _total_up(self, bases: Bases) -> None:
        """The second pass: in each half Σu, the sums at w = 1, and the shares of the bases."""
        owners = np.array(self.sum_channels)
        self.sketch: list[Chunk] = []
        """The sketch of this process's events."""

        def tally(chunk: Chunk) -> tuple[bool, Any, Chunk]:
            thinning = None if self.is_small(chunk.channel) else odds(self, chunk)
            weight, sums, shares, lottery = chunk.run(_totals, bases, thinning)
            addend = (owners == chunk.channel) * weight, sums, shares
            return chunk.held_out, addend, chunk.thinned(*lottery) if lottery else chunk

        def own() -> Iterator[tuple[Any, np.ndarray]]:
            zeros = np.zeros(len(owners))
            shares = {name: np.zeros((len(owners), basis.size)) for name, basis in bases.items()}
            halves = dict.fromkeys(HALVES, (zeros, (zeros, zeros), shares))
            sketches = []
            for held_out, addend, sketched in self.map_chunks("all", tally):
                halves[HALVES[held_out]] = add(halves[HALVES[held_out]], addend)
                sketches.append(sketched)
            self.sketch += joined(sketches)
            yield halves, sum((chunk.sizes() for chunk in self.sketch), zeros)

        tallies, sizes = self.reducer.total("adding up", own())
        self.total_weights: dict[Part, np.ndarray] = {}
        self.unit_sums: dict[Part, np.ndarray] = {}
        """With every w at 1, which is not nominal for a background or with a table in u."""
        self.nominal_sums: dict[Part, np.ndarray] = {}
        present = np.array(list(map(self.unchanged_w, self.sum_channels)))
        self._nominal_readings: dict[Part, Reading] = {}
        for part in ("all", *HALVES):
            weight, (sums, given), shares = (
                add(*tallies.values()) if part == "all" else tallies[part]
            )
            self._require_filled(part, weight, given)
            self.total_weights[part], self.unit_sums[part] = weight, sums / weight
            self.nominal_sums[part] = present * given / weight
            for name, basis in bases.items():
                self.shares.setdefault(basis, {})[part] = shares[name] / weight[:, None]
        self._sum_sizes = sizes / self.total_weights["all"]
        """Σ|u·f|/Σu: a sum that cancels to zero, as an asymmetry does, can still move this far."""

    def _require_filled(self, part: Part, weight: np.ndarray, sums: np.ndarray) -> None:
        half = "" if part == "all" else f" in the {part.replace('_', '-')} half of the events"
        for term, start in self.starts.items():
            if not weight[start] > 0:
                raise InputError(
                    f"The weights of channel {term.channel!r} sum to zero or less{half}. "
                    "It needs more events."
                )
            empty = np.flatnonzero(~(sums[start : start + term.size] > 0))
            if term.of is None and empty.size:
                raise InputError(
                    f"In channel {term.channel!r}, the bin {term.labels()[empty[0]]} is empty, or "
                    f"its weights sum to zero or less{half}. Merge it with a neighbour."
                )

    def _require_effective_companions(self) -> None:
        """A mismodelling that is stated so that it can do nothing would be proved harmless."""
        problem = self.problem
        terms = [term for each in self.measurements for term in each.sums]
        for hidden, host in problem.backgrounds.items():
            added = [addends(t, {hidden: host})[1] for t in terms if t.channel == host]
            if added and not any(self._sum_sizes[self.starts[t] :][: t.size].any() for t in added):
                raise InputError(
                    f"No event of the template of the {hidden} falls in any measurement of "
                    f"{host!r}. Is it in the same units, and does it cover the same range?"
                )

    def _lay_out_rows(self) -> None:
        self.readout = Readout.of(self.measurements, self.starts, self.problem.backgrounds)
        judged = range(1 + len(self.problem.checks))
        self.fractional = [
            self.has_linear_terms(i) and self.readout.is_fractional(i) for i in judged
        ]
        """For the target and each check: is it a ratio of expressions linear in the maps?"""
        self.nominal = nominal_values(self.measurements, self.readout, self.nominal_sums["all"])
        ends = itertools.accumulate(map(len, self.nominal), initial=0)
        self.rows = list(itertools.starmap(slice, itertools.pairwise(ends)))
        if len(self.nominal[0]) != 1:
            raise InputError(
                f"The target {self.problem.target.name!r} must be one number, or one for "
                f"each bin, not {len(self.nominal[0])}. Give its sums the same bins, or pick one."
            )

    def _set_intervals(self, observed_ends: np.ndarray | None = None) -> None:
        checks = with_numbers(self.problem.checks, self.measurements, self.nominal, self.recorded)
        self.observed = observed = observations_of(checks, self.nominal, self.rows, self.recorded)
        ends = [
            np.zeros((2, len(at))) if check.is_statistical else np.stack(check.allowed_shifts(at))
            for check, at in zip(checks, self.nominal[1:], strict=False)
        ]
        self.intervals = np.concatenate([np.empty((2, 0)), *ends], axis=1)
        """The lowest and the highest shift of each row of the checks."""
        if observed_ends is None:
            reach = WIDE * observed.errors + observed.tolerances
            observed_ends = observed.shifts + np.outer([-1, 1], reach)
        self.intervals[:, observed.rows - 1] = observed_ends
        self.check_rows = slice(1, 1 + self.intervals.shape[1])
        nominal_sums = self.nominal_sums["all"]
        slope = self.read_shifts("all", nominal_sums).shift_slope[self.check_rows]
        half_widths = np.diff(self.intervals, axis=0)[0] / 2
        self.check_responses = self._responses(slope)
        """About the most that a change of w by 1 can shift each row."""
        self.check_widths = np.minimum(half_widths, 0.1 * self.check_responses + 1e-12)
        """A scale for each row: its tolerance or, where that is wide or one-sided, its response."""
        self._require_fixed_scale(slope)

    def _responses(self, slope: np.ndarray) -> np.ndarray:
        """Each mean's f is taken from its centre, or an offset would count as a response."""
        slope, sizes = slope.copy(), self._sum_sizes.copy()
        for positions, counts, centres, spreads in (e.means for e in self._emphases.values()):
            np.add.at(slope.T, counts, (slope[:, positions] * centres).T)
            sizes[positions] = spreads * sizes[counts]
        return np.abs(slope) @ sizes

    def _require_fixed_scale(self, slope: np.ndarray) -> None:
        """Refuse maps that can shrink to nothing unnoticed: εw meets any slope."""
        problem, sums = self.problem, self.nominal_sums["all"]
        used = {use.map for channel in self.channels for use in problem.applications(channel)}
        factors = {
            n: m
            for n, m in problem.allowed.items()
            if n not in problem.nonlinear and m.unchanged == 1
        }
        free = [name for name, each in factors.items() if each.range[0] == 0 and name in used]
        if not free:
            return
        powers = np.stack([self.uses(name) for name in free], axis=1)
        response = slope @ (sums[:, None] * powers)
        response[np.abs(response) < 1e-9 * (np.abs(slope) @ np.abs(sums))[:, None]] = 0
        low, high = self.intervals
        relative = np.concatenate(
            [
                np.full(len(n), m.relative)
                for m, n in zip(self.measurements, self.nominal, strict=True)
            ]
        )[self.check_rows]
        has_floor = low > np.where(relative, -1, -np.inf)
        walls = np.concatenate([response[has_floor], -response[np.isfinite(high)]])
        shrinking = scipy.optimize.linprog(
            np.zeros(len(free)), walls, np.zeros(len(walls)), np.ones((1, len(free))), [1]
        )
        if shrinking.success:
            names = " and ".join(repr(str(name)) for name in np.compress(shrinking.x > 0, free))
            raise UnfixedScaleError(
                f"The range of {names} starts at 0 and no check fixes its scale, so a tiny "
                "multiple of any shape would pass every slope. Start the range above 0, or add a "
                "check on a channel's efficiency without relative_to."
            )
