"""Efficiencies, means and shares."""

from collections.abc import Sequence

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Quantity, quantity_name
from diffadvocate.problem.fractions import Quotient
from diffadvocate.problem.measurement import (
    Binning,
    Bins,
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
    """Measure a channel's true efficiency over its simulated one, or a ratio of several.

    The value is Σ u·w / Σ u over the channel's events, where u is an event's simulation weight and
    w is the mismodelling at that event. It is 1 if the simulation is right.

    Args:
        channel: a channel's name, or a list of channels whose efficiencies multiply.
        relative_to: the channel, or the list of channels, to divide by.
        bins: gives one value for each bin of `channel`, or of the channels that the bins name.
        per_bin: divides each bin by the same bin of `relative_to`, and not by that whole channel.
        name: its name in reports.

    Returns:
        A measurement whose shifts and tolerances are relative, so that 0.03 means 3%.

    Example:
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
    binned = _binned_channels(axes, [*above, *below], per_bin)
    if binned is None:
        sums = [Sum(each, bins=axes) for each in above]
        sums += [Sum(each, bins=axes if per_bin else None) for each in below]
    else:
        sums = [Sum(each, bins=axes if each in binned else None) for each in (*above, *below)]
    if name is None:
        name = " × ".join(above) + "".join(f" / {each}" for each in below)
        name += f" efficiency{in_bins(axes)}"
    return Measurement(name, sums, Quotient(len(above)), relative=True)


def _binned_channels(
    axes: Sequence[Bins], channels: Sequence[str], per_bin: bool
) -> Sequence[str] | None:
    if len(choices := {axis.channels and frozenset(axis.channels) for axis in axes}) > 1:
        raise InputError("All the axes of a measurement's bins must name the same channels.")
    if not choices or (named := axes[0].channels) is None:
        return None
    if per_bin or not named:
        raise InputError("Bins that name their channels need one or more, and take no per_bin.")
    for name in named:
        if name not in channels:
            raise unknown_name("channel", name, channels, "the bins")
    return named


def mean(
    channel: str, of: Quantity, *, bins: Binning = None, name: str | None = None
) -> Measurement:
    """Measure the mean of a quantity f in a channel.

    The value is Σ u·w·f / Σ u·w, where u is an event's simulation weight and w is the mismodelling
    at that event.

    Args:
        channel: the channel's name.
        of: f, as a column's name or a function of the columns.
        bins: gives one mean for each bin.
        name: its name in reports.

    Returns:
        A measurement whose shifts and tolerances are in the units of f.
    """
    name = name or f"mean {quantity_name(of)} of {channel}{in_bins(axes_of(bins))}"
    return Measurement(name, [Sum(channel, of, bins), Sum(channel, None, bins)], Quotient(1))


def share(channel: str, *, bins: Binning = None, name: str | None = None) -> Measurement:
    """Measure the yield of each bin as a share of the whole simulated channel.

    The value is Σ u·w in the bin over Σ u of the whole channel, where u is an event's simulation
    weight and w is the mismodelling at that event. Unlike an efficiency, it suits bins that the
    simulation leaves empty, such as a sideband.

    Returns:
        A measurement whose shifts and tolerances are shares of the whole channel.
    """
    name = name or f"share of {channel}{in_bins(axes_of(bins))}"
    return Measurement(name, [Sum(channel, every_event, bins)], Quotient(1))
