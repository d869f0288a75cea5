"""Efficiencies, means and shares."""

from collections.abc import Sequence

from diffadvocate.errors import InputError
from diffadvocate.problem.channel import Quantity, quantity_name
from diffadvocate.problem.fractions import Quotient
from diffadvocate.problem.measurement import (
    Binning,
    Measurement,
    Sum,
    axes_of,
    every_event,
    in_bins,
)


def efficiency(
    channel: str | Sequence[str],
    relative_to: str | Sequence[str] = (),
    *,
    bins: Binning = None,
    per_bin: bool = False,
    name: str | None = None,
) -> Measurement:
    """Σuw/Σu of a channel, or a ratio of such efficiencies; those in a list multiply.

    With `bins`, each bin of `channel` is set against the whole of `relative_to` or, with
    `per_bin`, against the same bin of it.

    >>> efficiency(["Kmumu", "Jpsi_ee"], relative_to=["Kee", "Jpsi_mumu"], name="R_K").name
    'R_K'
    """
    above = [channel] if isinstance(channel, str) else list(channel)
    below = [relative_to] if isinstance(relative_to, str) else list(relative_to or ())
    axes = axes_of(bins)
    if not above:
        raise InputError("An efficiency needs a channel.")
    if per_bin and not (axes and below):
        raise InputError("per_bin compares bin with bin, so it needs both bins and relative_to.")
    sums = [Sum(each, bins=axes) for each in above]
    sums += [Sum(each, bins=axes if per_bin else None) for each in below]
    if name is None:
        name = " × ".join(above) + "".join(f" / {each}" for each in below)
        name += f" efficiency{in_bins(axes)}"
    return Measurement(name, sums, Quotient(len(above)), relative=True)


def mean(
    channel: str, of: Quantity, *, bins: Binning = None, name: str | None = None
) -> Measurement:
    """Σuwf/Σuw of a quantity f. Its shifts and tolerances are in the units of f."""
    name = name or f"mean {quantity_name(of)} of {channel}{in_bins(axes_of(bins))}"
    return Measurement(name, [Sum(channel, of, bins), Sum(channel, None, bins)], Quotient(1))


def share(channel: str, *, bins: Binning = None, name: str | None = None) -> Measurement:
    """Σuw/Σu in each bin. Unlike an efficiency's, its shifts are shares of the whole channel.

    It suits bins that the simulation leaves empty, such as a sideband.
    """
    name = name or f"share of {channel}{in_bins(axes_of(bins))}"
    return Measurement(name, [Sum(channel, every_event, bins)], Quotient(1))
