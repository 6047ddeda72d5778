import psutil
import pytest

from sparkrel.machine import memory_bytes


@pytest.mark.parametrize(
    ("group", "file"), [("0::/pod/job", "pod/memory.max"), ("4:memory:/docker/1", "memory/memory.limit_in_bytes")]
)
def test_the_memory_of_a_container_is_its_limit_and_not_the_hosts(tmp_path, group, file):
    limit, groups = tmp_path / "sys/fs/cgroup" / file, tmp_path / "proc/self/cgroup"
    for path, text in ((limit, "max"), (groups, f"3:cpu:/other\n{group}\n")):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    assert memory_bytes(tmp_path) == psutil.virtual_memory().total
    limit.write_text(f"{2**30}\n")
    assert memory_bytes(tmp_path) == 2**30
