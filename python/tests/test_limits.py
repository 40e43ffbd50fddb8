"""Limits that no other test reaches."""

from pathlib import Path

import pytest

import cugo
from cugo import _allocator, _cuda

DESCRIPTORS = Path(__file__).parents[2] / "internal/wire/testdata/descriptors"


def test_the_largest_buffer_that_shares_a_chunk():
    device = _cuda.current_device()
    for size, shares in ((256 << 10, True), ((256 << 10) + 1, False)):
        _, claim = _allocator.allocate(device, size)
        assert (claim is _allocator._shared.get(device)) == shares


def test_the_longest_descriptor():
    text = (DESCRIPTORS / "legacy.json").read_text()
    assert cugo.descriptor_from_json(text.ljust(4 << 20)) == cugo.descriptor_from_json(text)
    with pytest.raises(ValueError, match="4194305 bytes, above the limit"):
        cugo.descriptor_from_json(text.ljust((4 << 20) + 1))
