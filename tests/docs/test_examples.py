"""The examples, and the code in the README and the user's pages, run against a real server."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from genrecon.cli.main import app

ROOT = Path(__file__).parents[2]
WRITTEN_URL = "http://127.0.0.1:8000"
COMMANDS = ("genrecon measure", "genrecon reconstruct", "genrecon jobs")


@pytest.fixture
def run_python(server, tmp_path, monkeypatch):
    """Runs code in a scratch folder that holds the examples, against the test's server."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GENRECON_URL", server.url)
    names = {"__name__": "__main__"}

    def run(code, path):
        names["__file__"] = str(path)
        exec(compile(code.replace(WRITTEN_URL, server.url), path, "exec"), names)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_recovers_its_image(path, run_python, capsys):
    run_python(path.read_text(), path)
    printed = capsys.readouterr().out
    scores = [float(score) for score in re.findall(r"PSNR (\S+) dB", printed)]
    # A black image scores about 10 dB.
    assert scores and min(scores) > 20, printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["README.md", "docs/quickstart.md", "docs/client.md", "docs/architecture.md"]
)
def test_the_code_on_a_page_runs_in_order(page, run_python, server):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert "python" in dict(blocks)
    for language, code in blocks:
        if language == "python":
            run_python(code, ROOT / page)
            continue
        for line in code.replace("\\\n", " ").replace(WRITTEN_URL, server.url).splitlines():
            if line.startswith("python -c"):
                run_python(shlex.split(line)[2], ROOT / page)
            elif line.startswith(COMMANDS):
                ran = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
                assert ran.exit_code == 0, f"{line}\n{ran.output}"
