"""The tests and every benchmark, on whichever device JAX finds.

    python benchmarks/everything.py --out DIR [--record] [--only tests surface study …]

Each step's output goes to DIR/<step>.txt and its figures to DIR/<step>.json. A step that fails, as
for want of a peer, does not stop the others, but the exit status is then 1.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import benchmark_parser, process

FOLDER = Path(__file__).resolve().parent
SCRIPTS = [
    *("study", "surface", "preset", "simulation", "lp", "exact", "compiled", "flows", "size"),
    *("mismodellings", "limit", "peak"),
    *("parametric", "rl", "tracker", "disco", "training", "decorrelated", "nae", "lundnet"),
]


def main() -> None:
    parser = benchmark_parser(__doc__, free=("only",))
    parser.add_argument("--only", nargs="+", choices=["tests", *SCRIPTS], metavar="STEP")
    parser.set_defaults(out=Path("out"))
    options = parser.parse_args()
    out, failed = options.out.resolve(), []
    out.mkdir(parents=True, exist_ok=True)
    # JAX would otherwise reserve most of a GPU, and leave none to PyTorch or to other processes.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    devices, *_ = process(
        ["-c", "import jax; print(jax.__version__, jax.devices()[0].device_kind)"]
    )
    (out / "device.txt").write_text(devices)
    print("jax", devices, end="", flush=True)
    for step in options.only or ["tests", *SCRIPTS]:
        with tempfile.TemporaryDirectory() as spare, (out / f"{step}.txt").open("w") as log:
            words = [FOLDER / f"{step}.py", f"--out={out}", *[spare] * (step == "size")]
            words += ["--record"] * options.record
            if step == "tests":
                words = ["-m", "pytest", "-m", "", "-n", "2"]
            command = [sys.executable, *words]
            ending = subprocess.run(command, cwd=FOLDER.parent, stdout=log, stderr=log)
        print(step, "failed" if ending.returncode else "done", flush=True)
        failed += [step] * bool(ending.returncode)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. See their output in {out}.")


if __name__ == "__main__":
    main()
