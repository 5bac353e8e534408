"""What has been released stays."""

from support import surface


def test_nothing_public_is_removed_renamed_or_reordered():
    pinned = surface.pinned()
    assert len(pinned) > 500
    assert sorted(pinned - surface.facts()) == []
