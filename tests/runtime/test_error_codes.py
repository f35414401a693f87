import re
from collections import Counter

from harness import ROOT

STAGES = ("support", "frontend", "penguin", "isel", "bircodegen", "sim", "nki", "runtime")
CODE = r"NCC_(?!XXXX)[A-Z]{3,4}\d{3}"


def search(pattern, *suffixes):
    paths = [path for stage in STAGES for path in (ROOT / stage).rglob("*")]
    texts = [path.read_text() for path in paths if path.suffix in suffixes]
    return re.findall(pattern, "\n".join(texts), re.MULTILINE)


def definitions():
    return search(rf'^#define (NCC_\w+) "({CODE})"', ".h", ".c")


def test_the_manual_lists_exactly_the_codes_in_the_source():
    manual = (ROOT / "docs" / "errors.md").read_text()
    listed = re.findall(rf"^\| `({CODE})` \| .+ \| .+ \|$", manual, re.MULTILINE)
    assert listed == sorted(set(search(CODE, ".h", ".c", ".def", ".py")))


def test_no_code_has_two_meanings():
    words = Counter(word for definition in definitions() for word in definition)
    assert [word for word, count in words.items() if count > 1] == []


def test_python_raises_only_codes_that_a_header_defines():
    assert set(search(CODE, ".py")) <= {code for _, code in definitions()}


def test_every_code_is_raised():
    used = set(search(r"NCC_\w+", ".c", ".def", ".py"))
    assert [name for name, code in definitions() if not {name, code} & used] == []
