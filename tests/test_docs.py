"""The docs against the code. Run as a module, it rewrites the table of options."""

import re

from splatapp.core.config import OPERATIONAL, Config
from tests.support import ROOT

OPTIONS = ROOT / "docs" / "options.md"
HEADING = "\n## Options that shape the result\n"


def option_tables():
    tables = {False: "", True: ""}
    for name, field in Config.model_fields.items():
        default = "chosen" if field.default is None else f"`{str(field.default).lower()}`"
        default = "none" if name in ("capture", "time_limit") else default
        tables[name in OPERATIONAL] += f"| `{name}` | {default} | {field.description} |\n"
    header = "\n| Option | Default | Meaning |\n|---|---|---|\n"
    return f"{HEADING}{header}{tables[False]}\n## Options that a resumed run may change\n{header}{tables[True]}"


def test_the_options_page_is_current():
    assert OPTIONS.read_text().endswith(option_tables()), "run: python -m tests.test_docs"


def test_the_python_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert names["image"].color.shape == (48, 64, 3)


def test_ci_runs_the_readmes_test_command():
    (command,) = (line.strip() for line in (ROOT / "README.md").read_text().splitlines() if "[dev]" in line)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()


if __name__ == "__main__":
    OPTIONS.write_text(OPTIONS.read_text().split(HEADING)[0] + option_tables())
