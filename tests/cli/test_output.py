"""Standard output holds a command's result alone."""

import json
import subprocess
import sys

import pytest

LOUD = """import atexit, ctypes, os, subprocess, sys
def policy(observation):
    return [0.0]
print("from Python")
print("past a redirection", file=sys.__stdout__)
os.write(1, b"from C\\n")
subprocess.run("echo from a child", shell=True)
atexit.register(print, "at the end")
if os.name == "posix":
    ctypes.CDLL(None).printf(b"held by C until the end\\n")
"""


@pytest.mark.slow
def test_json_is_one_value_whatever_the_users_code_and_its_workers_print(tmp_path):
    (tmp_path / "loud.py").write_text(LOUD)
    line = "collect Pendulum-v1 --policy loud:policy --transitions 400 --jobs 2 --out data.npz --json"
    result = subprocess.run(
        [sys.executable, "-m", "dynuq", *line.split()], cwd=tmp_path, capture_output=True, check=True
    )
    assert json.loads(result.stdout)["transitions"] == 400
    assert b"from C" in result.stderr
