"""The examples in the README and the manual run, and give what they say."""

import json
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted(ROOT.glob("docs/**/*.md"))
TOPICS = [
    page
    for page in PAGES
    if "```python" in page.read_text() and page.stem not in ("proof", "python")
]
NEED_JETS = ("jets", "lundnet")
READ_AN_ANALYSIS = ("analysis-file", "scaling")
ONE_TASK = {
    "JOB_ID": "1",
    "STEP_NODELIST": "127.0.0.1",
    "NTASKS": "1",
    "PROCID": "0",
    "LOCALID": "0",
}


def follow_the_tutorial(folder, last_section):
    text = (ROOT / "docs/guide/tutorial.md").read_text().partition(f"## {last_section + 1}.")[0]
    for language, block in re.findall(r"```(sh|toml)\n(.*?)```", text, re.DOTALL):
        if language == "toml":
            with (folder / "analysis.toml").open("a" if block.startswith("[[") else "w") as file:
                file.write(block)
            continue
        for line in block.splitlines():
            subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=folder, check=True)
    return text


def run_examples(page, names):
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(code, names)
    return names


@pytest.mark.slow
def test_the_readme_and_the_pages_that_follow_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("README.md", {})
    down = names["result"].down
    assert names["w"].mean() - 1 == pytest.approx(down.found, abs=0.01)
    assert down.limit < down.found < -0.1
    assert np.all(names["limits"][-1] < 0.5 * names["limits"][0])

    proof = run_examples("docs/topics/proof.md", {})
    assert proof["proved"] == pytest.approx(proof["up"].limit, abs=1e-12)


@pytest.mark.slow
def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/topics/python.md", {})
    assert names["loaded"].up.limit == names["result"].up.limit
    assert names["advice"].ranking[0].width < names["advice"].current.width
    # Less can hide at the mass that is nearest to the J/ψ's.
    efficiency = np.asarray(names["efficiency"])
    assert efficiency[:2].max() < efficiency[2] < 0.95


@pytest.mark.slow
@pytest.mark.parametrize("page", TOPICS, ids=lambda page: page.stem)
def test_the_examples_of_a_topic_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, value in ONE_TASK.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    if page.stem in NEED_JETS and not all(map(find_spec, ("pythia8mc", "fastjet"))):
        pytest.skip("needs the extra `jets`")
    if page.stem in READ_AN_ANALYSIS:
        follow_the_tutorial(tmp_path, 2)
    assert len(run_examples(page, {})) > 1


@pytest.mark.slow
def test_the_tutorial_gives_what_it_quotes(tmp_path):
    text = follow_the_tutorial(tmp_path, 5)
    result, advice = (
        json.loads((tmp_path / f / "result.json").read_text()) for f in ("out", "advice")
    )
    for kind in ("found", "limit"):
        quoted = re.search(rf"\| {kind} \| −(.*?)% \| \+(.*?)%", text).groups()
        ends = -100 * result["down"][kind], 100 * result["up"][kind]
        assert ends == pytest.approx(tuple(map(float, quoted)), abs=0.04)
    assert advice["advice"][0]["name"] == "jpsi shape in pt_plus + pt_minus"
    assert advice["advice"][0]["up"] == pytest.approx(0.0063, abs=3e-4)
    assert (tmp_path / "weights.parquet").exists()
    interval = json.loads((tmp_path / "with_data/result.json").read_text())["interval"]
    assert (interval["centre"], interval["half_width"]) == pytest.approx((0.001, 0.0085), abs=3e-4)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *PAGES]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
