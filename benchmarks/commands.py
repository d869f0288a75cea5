"""The command line as whole processes, with an empty compilation cache and with a full one.

python benchmarks/commands.py ANALYSIS.toml [--out FILE.json]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("analysis")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    commands = {
        "demo": ["demo"],
        "bound": ["bound", options.analysis],
        "bound --no-scan": ["bound", options.analysis, "--no-scan"],
        "bound --method neural": ["bound", options.analysis, "--method", "neural"],
        "advise": ["advise", options.analysis],
    }
    record: dict[str, dict[str, float]] = {}
    for name, words in commands.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "diffadvocate", *words, "--out", f"{folder}/out"]
            environment = os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"}
            for run in ("cold", "warm"):
                start = time.perf_counter()
                subprocess.run(command, env=environment, capture_output=True, check=True)
                record.setdefault(name, {})[run] = time.perf_counter() - start
        print(f"{name:<24}", *(f"{run} {s:.1f} s" for run, s in record[name].items()), flush=True)
    if options.out:
        options.out.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
