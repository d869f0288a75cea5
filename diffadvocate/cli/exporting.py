"""The command that hands a result on to a likelihood: export."""

import json
from pathlib import Path

from diffadvocate._util.atomic import atomic_path
from diffadvocate._util.overwriting import require_no_input, require_replaceable
from diffadvocate.advocate.result import Result
from diffadvocate.cli.terminal import say, say_table
from diffadvocate.errors import InputError
from diffadvocate.io.export.nuisances import Nuisances
from diffadvocate.io.export.workspaces import export_pyhf, read_workspace
from diffadvocate.io.result_inputs import require_no_input_of_result
from diffadvocate.io.results import load_result


def run_export(
    folder: Path,
    pyhf: Path | None,
    combine: Path | None,
    samples: list[str],
    out: Path,
    name: str,
    overwrite: bool,
) -> None:
    sources = [each for each in (pyhf, combine) if each is not None]
    if len(sources) != 1:
        raise InputError("Give either --pyhf WORKSPACE.json or --combine SHAPES.root.")
    require_no_input(out, sources)
    require_no_input_of_result(out, folder)
    require_replaceable(out, overwrite)
    result = load_result(folder)
    nuisances = Nuisances.of(result, name)
    if combine is None:
        workspace = export_pyhf(result, read_workspace(sources[0]), samples, name=name)
        with atomic_path(out) as temporary:
            temporary.write_text(json.dumps(workspace, indent=2) + "\n", encoding="utf-8")
            require_replaceable(out, overwrite)
        carrier = f"is the histosys {nuisances.correction_name}, which must stay fixed at +1"
        _say_nuisances(result, nuisances, out, carrier)
        return
    from diffadvocate.io.export.combine import export_combine

    lines = export_combine(result, combine, samples, out, name=name, overwrite=overwrite)
    carrier = "is in the nominal and all its variations, so set the datacard's rate to -1"
    _say_nuisances(result, nuisances, out, carrier)
    say(
        "\nAdd these lines to the datacard, with the 1 in the column of each exported process and "
        "a - in the others:"
    )
    say("\n".join(f"  {line}" for line in lines))


def _say_nuisances(result: Result, nuisances: Nuisances, out: Path, carrier: str) -> None:
    count, show = len(nuisances.names), result.target.format
    say(f"Wrote {out} with {count} variation{'s' * (count != 1)}: {', '.join(nuisances.names)}.")
    figures = zip(result.bins or [result], nuisances.correction, nuisances.widths, strict=True)
    rows = [[each.target.name, show(c), show(w).replace("+", "±")] for each, c, w in figures]
    say_table([["", "correction", "all variations"], *rows])
    if nuisances.correction.any():
        say(f"The correction {carrier}.")
    else:
        say(
            "No correction was made. It is under a tenth of every bin's width, and was folded "
            "into the variations, which hold it about the unchanged nominal."
        )
    if min(nuisances.correction - nuisances.widths) < -1:
        say("Several variations pulled together can make a yield negative. Watch the fit for that.")
    for note in result.notes:
        say(f"- {note}")
