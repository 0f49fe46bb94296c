"""Checks the docs against the code. `python -m tests.test_docs` rewrites the tables of docs/options.md."""

import re
import shutil

import pytest

import splatapp
from splatapp.config.groups.base import OnResume
from splatapp.config.options import ALIASES, GROUPS
from splatapp.config.resume import RESUME_RULES
from tests.support import ROOT, SAMPLE

OPTIONS = ROOT / "docs" / "options.md"
HEADING = "\n## What a resumed run may change\n"  # the page is generated from here to its end
RESUME_CHANGES = {
    OnResume.FREE: "Any value",
    OnResume.LOWER: "A lower value, only with `--resume`",
    OnResume.HIGHER: "A higher value, only with `--resume`",
    OnResume.MOVED: "The same plugin after its file has moved to another folder, only with `--resume`",
}


def option_tables():
    aliases = {name: alias for alias, name in ALIASES.items()}
    lines = [
        HEADING,
        "An unfinished run can go on with the changes below, and refuses any other. `capture` may name another path,",
        "but its content must be the same.",
        "\n| Options | Allowed change |\n|---|---|",
    ]
    for rule, change in RESUME_CHANGES.items():
        names = [f"`{aliases.get(name, name)}`" for name in RESUME_RULES if RESUME_RULES[name] is rule]
        lines.append(f"| {', '.join(names)} | {change} |")
    for group in GROUPS:
        lines.append(f"\n## {group.heading}\n\n{group.__doc__}\n\n| Option | Default | Meaning |\n|---|---|---|")
        for name, field in group.model_fields.items():
            spellings = f"`{aliases[name]}`, stored as `{name}`" if name in aliases else f"`{name}`"
            default = "unset" if field.default is None else f"`{str(field.default).lower()}`"
            lines.append(f"| {spellings} | {default} | {field.description} |")
    return "\n".join(lines) + "\n"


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
