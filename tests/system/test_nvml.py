import ctypes
import struct
from types import SimpleNamespace

import pytest

from scalemark.system import nvml


@pytest.mark.parametrize(("status", "state", "is_ready"), [(0, 3, True), (999, 3, False), (0, 2, False), (0, 0, None)])
def test_the_fabric_state_is_read_as_nvml_h_lays_it_out_whatever_the_binding(monkeypatch, status, state, is_ready):
    answer = struct.pack("16sIIB3s", b"", status, 7, state, b"pad")
    binding = SimpleNamespace(nvmlDeviceGetGpuFabricInfo=lambda _, info: ctypes.memmove(info, answer, len(answer)))
    monkeypatch.setattr(nvml, "_library", lambda: binding)
    assert nvml.fabric_is_ready(["a card"]) is is_ready
