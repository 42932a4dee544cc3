import re
import shlex
import subprocess
import sys

from support import COMMAND, ROOT, cli

README = (ROOT / "README.md").read_text()


def block(language):
    return re.search(rf"```{language}\n(.*?)```", README, re.DOTALL)[1]


def test_the_readme_examples_run_as_shown(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(block("python"), {})
    assert (tmp_path / "inpainter.mlpackage" / "Manifest.json").exists()

    command, shown = block("console").split("\n", 1)
    printed = cli(*shlex.split(command)[2:]).stdout
    assert re.sub(r"error \S+", "", printed) == re.sub(r"error \S+", "", shown)


def test_the_page_of_ops_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "scripts" / "write_ops_page.py", COMMAND], text=True)
    assert page == (ROOT / "docs" / "ops.md").read_text()


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(
            r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        ):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
