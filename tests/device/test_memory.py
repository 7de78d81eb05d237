import os

import pytest

from onnxscope.device import memory

MACHINE = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@pytest.mark.parametrize(
    ("limit", "total"), [(None, MACHINE), ("max", MACHINE), (2**62, MACHINE), (2**20, 2**20)]
)
def test_a_containers_limit_counts_where_it_is_lower(limit, total, tmp_path, monkeypatch):
    if limit:
        (tmp_path / "limit").write_text(f"{limit}\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "limit"])
    assert (memory.total_memory(), memory.available_memory()) == (total, total // 2)


def test_a_system_that_does_not_tell_is_taken_to_have_16_gib(monkeypatch):
    monkeypatch.delattr(os, "sysconf")
    assert memory.total_memory() == 16 * 2**30
