"""Set up .venv in this checkout, then run a task in it. Needs only Python 3.11 or later.

quickstart     fit the README's first example and print its summary
test [ARGS]    run the tests, passing ARGS on to pytest
lint           run ruff and mypy
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
SCRIPTS = Path(sysconfig.get_path("scripts", "venv", {"base": str(VENV)}))
PYTHON = SCRIPTS / f"python{sysconfig.get_config_var('EXE')}"

# Each task's install target, then its arguments to Python, one list per command.
TASKS = {
    "quickstart": (".", [["vignettes/quickstart.py"]]),
    "test": (".[test]", [["-m", "pytest", "-n", "2"]]),
    "lint": (
        ".[lint]",
        [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]],
    ),
}


def run(*command: str | Path) -> None:
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def main(task: str = "", *extra: str) -> None:
    if task not in TASKS:
        sys.exit(__doc__)
    target, commands = TASKS[task]
    print(f"Installing semireg into {VENV}", file=sys.stderr)
    run(sys.executable, "-m", "venv", VENV)
    run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", target)
    for command in commands:
        run(PYTHON, *command, *extra)


if __name__ == "__main__":
    main(*sys.argv[1:])
