import pytest

from rotax.system import machine

TASK = "slurm/job_7/step_0/task_0"


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        (f"0::/{TASK}", {f"{TASK}/memory.max": "max", "slurm/job_7/memory.max": 500, "slurm/memory.max": 900}),
        (f"5:cpu,cpuacct:/other\n4:memory:/{TASK}\n0::/", {"memory/slurm/job_7/memory.limit_in_bytes": 500}),
        ("0::/", {"memory.max": 500, "slurm/memory.max": 1}),
        ("4:memory:/docker/0123", {"memory/memory.limit_in_bytes": 500}),
    ],
    ids=["Slurm", "Slurm with cgroups 1", "container", "container with cgroups 1"],
)
def test_the_tightest_limit_above_the_process_counts(save, tmp_path, membership, limits):
    unlimited = machine.host_bytes(tmp_path)
    save("proc/self/cgroup", f"{membership}\n".encode())
    for name, limit in limits.items():
        save(f"sys/fs/cgroup/{name}", f"{limit}\n".encode())
    assert machine.host_bytes(tmp_path) == 500 < unlimited
