"""What the docs tell a reader to type is accepted, and their links lead somewhere."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

import pscmia
from pscmia.cli import main
from pscmia.pipeline import resolve_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Reached(Exception):
    """A command has got as far as the Python API."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@each_page
def test_commands_and_settings_are_accepted(page, monkeypatch):
    def reach(*_, **__):
        raise Reached

    for name in (
        "audit",
        "prepare",
        "capture",
        "analyze",
        "export",
        "infer",
        "study",
        "trace_info",
    ):
        monkeypatch.setitem(vars(pscmia), name, reach)
    for line in re.findall(r"(?:^|&& )(pscmia .*)", "".join(blocks(page, "sh")), re.MULTILINE):
        monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
        with pytest.raises(Reached):
            main()
    for text in blocks(page, "toml"):
        assert resolve_settings(None, tomllib.loads(text)).model_fields_set


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
