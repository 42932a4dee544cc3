import re
import shlex

from support import ROOT, cli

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
