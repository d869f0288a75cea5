"""What the jobs with a planted truth share: ROOT files, the command line, and the comparison."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import uproot
from options import save

import diffadvocate as da

# The truth is the mean over so many fresh samples, each as large as the analysis's own.
FRESH_SAMPLES = 10
QUICK_EFFORT = 1 / 256


def seeds(seed: int) -> tuple[int, list[int]]:
    """One for the analysis's files, and others for the fresh samples."""
    own, *fresh = np.random.SeedSequence(seed).generate_state(1 + FRESH_SAMPLES).tolist()
    return own, fresh


def write_tree(path: Path, name: str, columns: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with uproot.recreate(path, compression=None) as file:
        file.mktree(name, dict(columns))


def run(*words: Any) -> dict[str, float]:
    """Run a diffadvocate command as a user would, and time it."""
    print("$ diffadvocate", *words, flush=True)
    start, before = time.perf_counter(), os.times()
    subprocess.run([sys.executable, "-m", "diffadvocate", *map(str, words)], check=True)
    after = os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    return {"cpu_seconds": cpu, "wall_seconds": time.perf_counter() - start}


def bound_beside_truth(
    analysis_file: Path,
    truths: Sequence[np.ndarray],
    options: argparse.Namespace,
) -> dict[str, Any]:
    """Bound the analysis into DIR/bound, and save each interval beside its true shift.

    Args:
        truths: for each fresh sample, the shift of the whole target and then that of each bin.
    """
    folder = options.out / "bound"
    words = ["--out", folder, *["--effort", QUICK_EFFORT] * options.quick]
    times = run("bound", shutil.copy(analysis_file, options.out), *words)
    result, rows = da.load_result(folder), []
    for part, shifts in zip((result, *result.bins), np.transpose(truths), strict=True):
        truth, error = shifts.mean(), shifts.std(ddof=1) / np.sqrt(len(shifts))
        low, high = part.interval.low, part.interval.high
        print(
            f"{part.target.name}: the planted shift is {truth:+.3%} ± {error:.3%}, and the "
            f"interval is {low:+.2%} to {high:+.2%}."
        )
        figures = {"truth": truth, "truth_error": error, "low": low, "high": high}
        rows.append({"name": part.target.name, **figures, "parts": part.interval.parts})
    print("The command took {wall_seconds:.0f} s, and {cpu_seconds:.0f} CPU-s.".format(**times))
    record = {"seed": options.seed, "events": options.events, **times, "shifts": rows}
    save(options.out, record)
    return record
