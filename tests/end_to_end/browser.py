"""Opens the pages that Tonga writes in Chromium."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


def in_browser(script, path="page.html"):
    """Open a page with no network, and return what the body of a JavaScript function does."""
    watch = "<script>const errors = []; onerror = (text) => errors.push(text);</script>"
    probe = f"""<script>const answer = (() => {{ {script} }})();
        document.body.appendChild(document.createElement("output")).textContent =
            JSON.stringify({{errors, answer}});</script>"""
    page = Path("probed.html").resolve()
    page.write_text(Path(path).read_text().replace("<style>", watch + "<style>", 1) + probe)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,1500"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *flags, *offline, "--user-data-dir=browser", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    result = json.loads(html.unescape(re.search(r"<output>(.*)</output>", dom, re.DOTALL)[1]))
    assert not result["errors"]
    return result["answer"]
