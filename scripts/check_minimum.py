"""Collect, train, export and film once, to check the versions that are installed.

pip install --constraint constraints-minimum.txt '.[data,export]'
python scripts/check_minimum.py
"""

import subprocess
import sys
import tempfile

COMMANDS = (
    "collect InvertedPendulum-v5 --transitions 1000 --out data.npz",
    "train data.npz --out run --epochs 3 --history 1 --linear",
    "evaluate run --out report",
    "export run --out model.onnx",
    "export run --out model.c",
    "control InvertedPendulum-v5 --model run --episodes 1 --horizon 2 --candidates 16 --video pole.gif",
    "collect FetchPush --transitions 200 --out fetch.npz",
    "offline data.npz --out offline --model run --updates 5",
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            print(f"dynuq {command}", flush=True)
            subprocess.run(
                [sys.executable, "-m", "dynuq", *command.split()],
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )
    print("All passed.")
