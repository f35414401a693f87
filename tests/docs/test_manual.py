import re

import pytest
from pages import BLOCK, PAGES, ROOT, refreshed

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
FOLDERS = (
    "support|frontend|penguin|isel|bircodegen|sim|nki|runtime|tests|examples|scripts|docs|cmake"
)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_commands_succeed_and_print_what_is_quoted(page):
    text = page.read_text()
    assert refreshed(text) == text, "refresh it: /usr/bin/python3 tests/docs/pages.py"


@each_page
def test_no_command_hides_in_a_block_without_a_language(page):
    bare = [block["body"] for block in BLOCK.finditer(page.read_text()) if not block["language"]]
    assert bare == [], "mark a block as sh, console, text or its language"


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub("`.*?`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_named_paths_exist(page):
    paths = re.findall(rf"(?<![\w/.<>-])(?:{FOLDERS})/[\w/*-]*(?:\.\w+)*", page.read_text())
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_the_readmes_list_every_page():
    def is_listed(page):
        if page.parent.name == "internals":
            return f"({page.name})" in (page.parent / "README.md").read_text()
        return f"(docs/{page.name})" in (ROOT / "README.md").read_text()

    assert [page.name for page in PAGES if page.name != "README.md" and not is_listed(page)] == []


def test_the_architecture_names_every_pass():
    passes = re.findall(r"^ +STEP\((\w+),", (ROOT / "runtime" / "driver.c").read_text(), re.M)
    text = (ROOT / "docs" / "internals" / "architecture.md").read_text()
    assert passes
    assert [name for name in passes if f"`{name}`" not in text] == []
