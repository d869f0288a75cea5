"""The examples in the README and the manual run, and give what they say."""

import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
TOPICS = [
    *("angular", "parametric", "rl", "disco", "abcd", "models", "disco-training"),
    *("transfer-factors", "tagging", "parametric-networks", "adversarial"),
    *("mismodellings", "fits", "tracker"),
]


def run_examples(page, names):
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(code, names)
    return names


def test_the_readme_and_the_pages_that_follow_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("README.md", {})
    down = names["result"].down
    assert names["w"].mean() - 1 == pytest.approx(down.found, abs=0.01)
    assert down.limit < down.found < -0.1
    # Less can hide at the mass that is nearest to the J/ψ's.
    efficiency = np.asarray(names["efficiency"])
    assert efficiency[:2].max() < efficiency[2] < 0.95

    names["da"].save_result(names["result"], "out")
    assert run_examples("docs/method.md", names)["proved"] == pytest.approx(down.proof.proved)


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/python.md", {})
    assert names["loaded"].up.limit == names["result"].up.limit
    assert names["advice"].ranking[0].width < names["advice"].current.width


@pytest.mark.slow
@pytest.mark.parametrize("page", TOPICS)
def test_the_examples_of_a_topic_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(run_examples(f"docs/{page}.md", {})) > 1


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
