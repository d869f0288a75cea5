"""From an analysis file to its problem, whose columns are yet to be loaded."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from diffadvocate.distributed.cluster import Cluster
from diffadvocate.io.analysis.data import data_sections, data_selections, pooled
from diffadvocate.io.analysis.measurements import check, measurement, read_covariance
from diffadvocate.io.analysis.mismodellings import (
    applications,
    brought_samples,
    mismodelling,
    named_sections,
    read_by,
)
from diffadvocate.io.analysis.moving import Followers
from diffadvocate.io.analysis.sample_sections import SampleSection
from diffadvocate.io.analysis.samples import EVENT_ID, found_source, share_of, with_event_ids
from diffadvocate.io.analysis.schema import AnalysisFile
from diffadvocate.io.context import located
from diffadvocate.io.events.columns import FileColumns
from diffadvocate.io.events.joint import JointColumns
from diffadvocate.io.events.paths import dealt_files, find_file
from diffadvocate.io.events.selection import Source
from diffadvocate.io.tables import read_table
from diffadvocate.problem.channel import Channel
from diffadvocate.problem.observables.ratios import efficiency
from diffadvocate.problem.problem import Problem


def outline(file: AnalysisFile) -> Problem:
    """A problem that has only the mismodellings and their uses. No file is opened."""
    channels = {name: Channel({}, apply=applications(file, name)) for name in file.channels}
    samples = {place: Channel({}, apply=uses) for place, (_, uses) in brought_samples(file).items()}
    return Problem(channels, efficiency(next(iter(channels))), [], mismodelling(file, samples))


def map_inputs(file: AnalysisFile, problem: Problem, channel: str) -> list[str]:
    """The columns that the mismodellings read in a channel."""
    sections, uses = named_sections(file), problem.applications(channel)
    inputs = [use.column(name) for use in uses for name in read_by(sections[use.map], file)]
    return list(dict.fromkeys(inputs + [use.each for use in uses if isinstance(use.each, str)]))


def with_lists(source: Source, problem: Problem, channel: str) -> Source:
    """It lets those expressions give lists that feed a use with `each`."""
    uses = [use for use in problem.applications(channel) if use.each is not None]
    lists = [use.column(feature) for use in uses for feature in problem.allowed[use.map].features]
    return replace(source, lists=lists, flags=[u.each for u in uses if isinstance(u.each, str)])


def side_files(file: AnalysisFile) -> dict[str, list[str]]:
    """The files of the tables and the covariances as they are written, by their places."""
    tables = {place: getattr(each, "table", None) for place, each in file.placed_maps().items()}
    files = {f"{p}.table": [name for name, _ in t.places] for p, t in tables.items() if t}
    for place, section in file.placed("checks", "candidates").items():
        if isinstance(section.covariance, str):
            files[f"{place}.covariance"] = [section.covariance]
    return files


def named_files(file: AnalysisFile) -> list[str]:
    """Every path and glob that it names."""
    samples: list[SampleSection] = list(file.channels.values())
    samples += [section for section, _ in brought_samples(file).values()]
    for place, section in file.placed("checks", "candidates").items():
        samples += [data for *_, data in data_sections(place, section)]
    lists = [*(each.files for each in samples), *side_files(file).values()]
    return [pattern for patterns in lists for pattern in patterns]


class Assembly:
    """The `problem` of an analysis file, over one process's share of the events.

    Attributes:
        sources: every sample of events with all its files, by its place in the file.
        simulated: the columns of the channels and templates, by their places.
        recorded: those of the data.
    """

    def __init__(self, file: AnalysisFile, path: Path, cluster: Cluster) -> None:
        self._file, self._folder = file, path.parent.absolute()
        measured = {}
        others = file.placed("checks", "spectators", "candidates")
        for place, section in ({"target": file.target} | others).items():
            with located(place):
                measured[place] = measurement(section, file)
        followers = self._find_simulation(list(measured.values()))
        channels = self._deal(path, cluster)
        built: dict[str, Any] = {p: followers.followed(each) for p, each in measured.items()}
        for place, section in file.placed("checks", "candidates").items():
            data = {name: channels[own] for own, name, _ in data_sections(place, section)}
            with located(place):
                covariance = section.covariance
                if isinstance(covariance, str):
                    covariance = read_covariance(find_file(covariance, self._folder))
                built[place] = check(section, built[place], data, covariance)
        checks, spectators, candidates = (
            [built[place] for place in file.placed(role)]
            for role in ("checks", "spectators", "candidates")
        )
        self.problem = Problem(
            {
                n: replace(channels[f"channels.{n}"], cut=followers.cuts.get(n))
                for n in file.channels
            },
            built["target"],
            checks,
            mismodelling(file, channels | self._tables()),
            spectators,
            candidates,
            cluster,
        )

    def _find_simulation(self, measurements: list[Any]) -> Followers:
        file, plan = self._file, outline(self._file)
        sources = {}
        for name, section in file.channels.items():
            source = found_source(file, section, name, f"channels.{name}", self._folder)
            sources[name] = with_lists(source, plan, name)
        followers = Followers(file, plan, sources, measurements)
        self._sections: Mapping[str, tuple[SampleSection, Any]] = {
            f"channels.{name}": (section, applications(file, name))
            for name, section in file.channels.items()
        } | brought_samples(file)
        placed = {f"channels.{name}": source for name, source in followers.sources.items()}
        for place, (sample, _) in brought_samples(file).items():
            placed[place] = found_source(file, sample, place, place, self._folder)
        self.sources = with_event_ids(placed)
        return followers

    def _deal(self, path: Path, cluster: Cluster) -> dict[str, Channel]:
        """Give this process its files. Returns the channel of every sample, by its place."""
        pools = {pool[0].place: pool for pool in pooled(data_selections(self._file, self._folder))}
        files = {place: source.files for place, source in self.sources.items()}
        for place, pool in pools.items():
            files[place] = list(dict.fromkeys(file for each in pool for file in each.source.files))
        shares = dealt_files(files, cluster.processes)[cluster.rank]
        self.simulated = {
            place: FileColumns(share_of(source, shares[place]), f"{path}: {place}")
            for place, source in self.sources.items()
        }
        channels = {}
        for place, columns in self.simulated.items():
            section, uses = self._sections[place]
            event_id = EVENT_ID if columns.source.numbers else None
            channels[place] = Channel(columns, section.weight, uses, event_id=event_id)
        self.recorded = {}
        for place, pool in pools.items():
            own = [each._replace(source=share_of(each.source, shares[place])) for each in pool]
            self.recorded[place] = joint = JointColumns(
                Source(place, shares[place], {}), str(path), own
            )
            for each in pool:
                self.sources[each.place] = each.source
                channels[each.place] = Channel(joint, each.weight_column, cut=each.cut_column)
        return channels

    def _tables(self) -> dict[str, Any]:
        tables = {}
        for place, section in self._file.placed_maps().items():
            if table := getattr(section, "table", None):
                with located(f"{place}.table"):
                    tables[f"{place}.table"] = read_table(table, self._folder)
        return tables
