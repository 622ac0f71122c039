import subprocess
import sys

import pytest

from shardmill.base.lifetime import is_alive
from tests.browser import wait_for

# Starts one process in its own group and one outside it, and cleans up neither.
CARELESS = """
import os, pathlib, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: (pathlib.Path("asked").touch(), sys.exit()))
sleeping = [subprocess.Popen(["sleep", "300"], start_new_session=apart) for apart in (False, True)]
print(os.getpid(), *(process.pid for process in sleeping), flush=True)
time.sleep(300)
"""
PARENT = """
import os, sys
from shardmill.flows.serving.children import Child
path = os.pathsep.join([os.getcwd(), *sys.path])
child = Child(["careless"], os.getcwd(), {**os.environ, "PYTHONPATH": path}, 2)
child.start()
sys.stdin.read()
child.stop()
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_no_process_outlives_its_parent(tmp_path, is_killed):
    (tmp_path / "careless.py").write_text(CARELESS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path, **pipes) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        assert [is_alive(pid) for pid in pids] == [True] * 3
        if is_killed:
            parent.kill()
    wait_for(lambda: not any(map(is_alive, pids)), "the children to end", 30)
    assert (tmp_path / "asked").exists() != is_killed
