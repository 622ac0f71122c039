import os

import pytest

from shardmill.loading.workers.cores import usable_cores


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"):
        monkeypatch.delenv(name, raising=False)


V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "max 100000"}, 4),
        (
            "3:memory:/\n2:cpu,cpuacct:/docker/x",
            {**V1, "cpu,cpuacct/cpu.cfs_quota_us": "200000"},
            2,
        ),
        ("2:cpu,cpuacct:/", {**V1, "cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 16),
        ("nonsense", {"cpu.max": "1 0"}, 16),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, groups, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")

    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("name", "value", "cores"),
    [
        ("LOCAL_WORLD_SIZE", "3", 5),
        ("LOCAL_WORLD_SIZE", "32", 1),
        ("LOCAL_WORLD_SIZE", "0", 16),
        ("SLURM_STEP_TASKS_PER_NODE", "4(x2),3", 4),
    ],
)
def test_ranks_on_a_node_share_its_cores(tmp_path, monkeypatch, name, value, cores):
    monkeypatch.setenv(name, value)

    assert usable_cores(tmp_path) == cores
