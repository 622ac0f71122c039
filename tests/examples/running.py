"""Running an example as a user would, on a project built from the example's own params."""

import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from tests.building import build

EXAMPLES = Path(__file__).parents[2] / "examples"


def project_for(params, folder, files):
    return build(folder, files, **yaml.safe_load((EXAMPLES / params).read_text()))


@contextmanager
def started(script, *args, processes=None, cwd=None):
    """The running example. It is killed, with all its children, when the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *(torchrun if processes else []), EXAMPLES / script, *args]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, cwd=cwd, env=os.environ | loopback
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                launcher = psutil.Process(process.pid)
                for member in [*launcher.children(recursive=True), launcher]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def run(script, *args, **how):
    with started(script, *args, **how) as process:
        output, _ = process.communicate(timeout=600)
    print(output)
    assert process.returncode == 0
    return output


def accuracies(output):
    return [float(percent) for percent in re.findall(r"accuracy ([\d.]+)%", output)]
