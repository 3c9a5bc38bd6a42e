"""One program gives the same rows on PyFlink and on Tamias.

`printed.txt` is what it has printed on PyFlink 2.3.0. With PYFLINK_PYTHON set to a Python that has `apache-flink`, PyFlink runs it again.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("pyflink_program")
PRINTED = (FOLDER / "printed.txt").read_text()


def test_tamias_prints_what_pyflink_has():
    program = (FOLDER / "program.py").read_text().replace("from pyflink.", "from tamias.")
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == PRINTED


@pytest.mark.skipif("PYFLINK_PYTHON" not in os.environ, reason="it needs PyFlink and Java")
def test_pyflink_still_prints_that():
    python = os.environ["PYFLINK_PYTHON"]
    env = os.environ | {"PYFLINK_CLIENT_EXECUTABLE": python}
    assert subprocess.check_output([python, "-u", FOLDER / "program.py"], text=True, env=env) == PRINTED
