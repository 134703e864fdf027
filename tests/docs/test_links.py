"""Every relative link in the manual leads to a file, and to a heading that it has."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *ROOT.glob("images/*/README.md"),
]
MARKDOWN = MarkdownIt().enable("table")


@cache
def blocks_of(page):
    return MARKDOWN.parse(page.read_text())


def links_of(page):
    inline = (part for block in blocks_of(page) for part in block.children or ())
    return [link for part in inline if (link := part.attrGet("href") or part.attrGet("src"))]


def anchors_of(page):
    """As GitHub makes them, which numbers a heading that is repeated."""
    blocks, slugs = blocks_of(page), Counter()
    for opening, heading in pairwise(blocks):
        if opening.type == "heading_open":
            title = "".join(part.content for part in heading.children).lower()
            slugs[re.sub(r"[^\w -]", "", title).replace(" ", "-")] += 1
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def leads_nowhere(link, page):
    parts = urlsplit(link)
    if parts.scheme:
        return False
    target = (page.parent / unquote(parts.path) if parts.path else page).resolve()
    if not (target.exists() and target.is_relative_to(ROOT.resolve())):
        return True
    is_to_a_heading = parts.fragment and target.suffix == ".md"
    return bool(is_to_a_heading) and unquote(parts.fragment) not in anchors_of(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_of_a_page_leads_somewhere(page):
    assert [link for link in links_of(page) if leads_nowhere(link, page)] == []


@pytest.mark.parametrize(
    ("link", "is_broken"),
    [
        ("../concepts/budget.md#when-it-does-not-fit", False),
        ("#what-to-plan", False),
        ("../concepts/budget.md#what-to-plan", True),
        ("#when-it-does-not-fit", True),
        ("docs/concepts/budget.md", True),
        ("../../..", True),
    ],
)
def test_a_wrong_file_or_heading_is_noticed(link, is_broken):
    assert leads_nowhere(link, ROOT / "docs/reference/cli.md") == is_broken


def test_the_pages_that_the_source_names_exist():
    sources = [*ROOT.glob("operator/**/*.py"), *ROOT.glob("charts/*/values.yaml")]
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_modules_that_the_architecture_names_exist():
    named = set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()))
    modules = [*ROOT.glob("operator/**/*.py"), *ROOT.glob("tests/**/*.py")]
    assert named
    assert [name for name in named if not any(path.match(name) for path in modules)] == []
