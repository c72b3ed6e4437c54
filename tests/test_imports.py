import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
IN_THREADS = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
from bayestobit.numerics import interpolation
from tests import zoo

def fit(name):
    return zoo.build(name).fit(100, seed=1).engine

def prepare():
    while "numba" not in sys.modules:  # so that it comes while another thread is importing that
        time.sleep(0.001)
    interpolation.prepare(0)

with ThreadPoolExecutor(3) as pool:
    jobs = [pool.submit(fit, "crossed"), pool.submit(fit, "smooth"), pool.submit(prepare)]
    print([job.result() for job in jobs])
"""


@pytest.mark.slow
def test_a_process_s_first_fits_may_be_in_threads():
    printed = subprocess.check_output([sys.executable, "-c", IN_THREADS], cwd=ROOT, text=True)
    assert printed.strip() == "['fast', 'fast', None]"


def test_every_imported_package_is_declared():
    imported = set()
    for path in (ROOT / "bayestobit").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {line.partition(">=")[0].replace("-", "_") for line in project["dependencies"]}
    assert imported - sys.stdlib_module_names - declared == {"bayestobit"}
