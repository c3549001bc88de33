"""The golden digests on other Pythons and NumPys: `python -m tests.matrix python3.11:oldest python3.15:newest`.

Each argument gets a fresh virtual environment with the base dependencies, from wheels and without `constraints.txt`:
`oldest` pins each to its lower bound in `setup.cfg`, and `newest` pins none. This checkout's code then plays the
golden episodes in it twice, with NumPy's vector paths on and off, each time from an empty cache.
"""

import configparser
import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
AGES = ("oldest", "newest")


def requirements(age):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    ranges = setup["options"]["install_requires"].strip().splitlines()
    return [each.replace(">=", "==") for each in ranges] if age == "oldest" else ranges


def vector_paths():
    """The instruction sets above its baseline that NumPy uses in this process. NumPy 2.4 calls AVX2 `X86_V3`."""
    import numpy as np

    return np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])


def describe():
    """What this process runs on, and which digests differ in it."""
    import numpy as np

    import agentbench
    from tests.golden import GOLDEN, golden_digests

    golden = json.loads(GOLDEN.read_text())
    found = {entry.id: golden_digests(entry.id) for entry in agentbench.list_envs() if not entry.extra}
    pairs = [(env_id, name) for env_id in found for name in golden[env_id]]
    return {
        "versions": f"Python {platform.python_version()}, NumPy {np.__version__}",
        "paths": vector_paths(),
        "count": f"{len(pairs)} digests of {len(found)} ids",
        "wrong": [f"{env_id} ({name})" for env_id, name in pairs if found[env_id].get(name) != golden[env_id][name]],
    }


def play(python, cache, off):
    variables = {"AGENTBENCH_CACHE": str(cache), "AGENTBENCH_PROGRESS": "0", "NPY_DISABLE_CPU_FEATURES": " ".join(off)}
    command = [python, "-m", "tests.matrix", "--describe"]
    seen = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | variables))
    faults = [f"{name} differs" for name in seen["wrong"]]
    if off and seen["paths"]:
        faults.append("the vector paths are still on")
    verdict = "; ".join(faults) or f"{seen['count']} hold"
    print(f"{seen['versions']}, vector paths {' '.join(seen['paths']) or 'off'}: {verdict}", flush=True)
    return not faults, seen["paths"]


def check(interpreter, age, folder):
    python = folder / "venv" / "bin" / "python"
    subprocess.run([interpreter, "-m", "venv", folder / "venv"], check=True)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:"]
    subprocess.run([*install, *requirements(age)], check=True)
    held, paths = play(python, folder / "on", off=[])
    return play(python, folder / "off", off=paths)[0] and held


def main(arguments):
    cases = [argument.rpartition(":")[::2] for argument in arguments]
    if not cases or not all(interpreter and age in AGES for interpreter, age in cases):
        print("error: give PYTHON:oldest or PYTHON:newest, such as python3.11:oldest", file=sys.stderr)
        return 2
    held = []
    for interpreter, age in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                held.append(check(interpreter, age, Path(folder)))
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"{interpreter}:{age} could not be run: {error}", flush=True)
                held.append(False)
    return int(not all(held))


if __name__ == "__main__":
    if sys.argv[1:] == ["--describe"]:
        print(json.dumps(describe()))
    else:
        sys.exit(main(sys.argv[1:]))
