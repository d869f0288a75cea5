"""Lets MkDocs build pages and docstrings that are written to be read in the repository too."""

import re
import textwrap
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
FROM_ROOT = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md"}
EXAMPLE = re.compile(r"^(?:Examples?:\n)?( *>>> .*?)(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"(```.*?```|`[^`\n]*`)", re.DOTALL)


def on_files(files, config):
    """Add what the pages link to outside this folder."""
    scripts = (f"experiments/{path.name}" for path in ROOT.glob("experiments/*.*"))
    for uri, source in (FROM_ROOT | {script: script for script in scripts}).items():
        files.append(File.generated(config, uri, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, page, **_):
    """In the site, the repository's root and this folder are one."""
    if page.file.src_uri in FROM_ROOT:
        markdown = markdown.replace("](docs/", "](")
    markdown = markdown.replace("](../../README.md", "](../index.md")
    return _portable(markdown.replace("](../../experiments/", "](../experiments/"))


def _portable(markdown):
    """The star of a K* starts no italics, and code in a table needs no backslash before a bar."""
    parts = CODE.split(markdown)
    parts[::2] = [text.replace("K*", r"K\*") for text in parts[::2]]
    parts[1::2] = [code.replace(r"\|", "|") for code in parts[1::2]]
    return "".join(parts)


def _fenced(example):
    return f"```pycon\n{textwrap.dedent(example[1])}\n```"


class Docstrings(griffe.Extension):
    """Shows doctests as code. Markdown would take their prompts for quotations."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = _portable(EXAMPLE.sub(_fenced, obj.docstring.value))
