"""A product's tile with nothing to load."""

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.peak import Peak
from snoek_engine.backends.cpu.kernels.simd import load, store
from snoek_engine.backends.cpu.target import PANEL


def peak(p: Peak, chunk: int, scratch: int) -> int:
    a, b = load(p.values, 0, PANEL), load(p.values, PANEL, PANEL)
    c, d = load(p.values, 2 * PANEL, PANEL), load(p.values, 3 * PANEL, PANEL)
    e, f = load(p.values, 4 * PANEL, PANEL), load(p.values, 5 * PANEL, PANEL)
    for _ in range(p.rounds):
        a, b, c = a * 0.5 + 1.0, b * 0.5 + 1.0, c * 0.5 + 1.0
        d, e, f = d * 0.5 + 1.0, e * 0.5 + 1.0, f * 0.5 + 1.0
    store(p.values, 0, a + b + c + d + e + f)
    return Status.OK
