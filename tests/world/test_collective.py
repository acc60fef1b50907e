import pytest

from gpu_loader import World, WorldError, init_distributed
from gpu_loader.world.collective import all_gather_bytes, verify_same


def test_one_process_gathers_its_own_payload(launched):
    assert all_gather_bytes(b"\x00abc") == [b"\x00abc"]


def test_ranks_with_no_way_to_talk_raise(launched):
    launched("RANK=0 WORLD_SIZE=2")
    with pytest.raises(WorldError, match=r"init_distributed\(\)"):
        all_gather_bytes(b"")


def test_ranks_with_nowhere_to_meet_raise(launched, monkeypatch):
    monkeypatch.setattr("sys.excepthook", print)
    launched("RANK=0 WORLD_SIZE=2")
    with pytest.raises(WorldError, match="set MASTER_ADDR"):
        init_distributed()


def test_one_process_does_not_cover_a_larger_world(launched):
    verify_same({"files": ["a"]}, World(0, 1), None)
    with pytest.raises(
        WorldError, match="none is rank 1, 2, 3, 4, 5, 6, 7, 8 and 3 more, so rows would be lost"
    ):
        verify_same({"files": ["a"]}, World(0, 12), None)
