"""The docs against the code. Run as a module, it rewrites the table of options."""

import re
import shutil

import pytest

import splatapp
from splatapp.config.options import Config
from splatapp.config.resume import OPERATIONAL
from tests.support import ROOT, SAMPLE

OPTIONS = ROOT / "docs" / "options.md"
HEADING = "\n## Options that shape the result\n"


def option_tables():
    tables = {False: "", True: ""}
    for name, field in Config.model_fields.items():
        default = "chosen" if field.default is None else f"`{str(field.default).lower()}`"
        default = "none" if name in ("capture", "time_limit", "init", "loss") else default
        tables[name in OPERATIONAL] += f"| `{name}` | {default} | {field.description} |\n"
    header = "\n| Option | Default | Meaning |\n|---|---|---|\n"
    return f"{HEADING}{header}{tables[False]}\n## Options that a resumed run may change\n{header}{tables[True]}"


def test_the_options_page_is_current():
    assert OPTIONS.read_text().endswith(option_tables()), "run: python -m tests.test_docs"


def test_the_python_examples_run(tmp_path, monkeypatch):
    shutil.copytree(SAMPLE, tmp_path / "data" / "sample")
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs" / "python.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert names["count"] == 500
    assert all(name in page for name in splatapp.__all__ if name != "__version__")


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = (line.strip() for line in (ROOT / "README.md").read_text().splitlines() if "[dev]" in line)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()


if __name__ == "__main__":
    OPTIONS.write_text(OPTIONS.read_text().split(HEADING)[0] + option_tables())
