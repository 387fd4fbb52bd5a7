"""Where `fast` cannot gain, the commands say so."""

import pytest

from snoek_engine import load_model
from snoek_engine.backends.cpu import target
from snoek_server.backends import Hardware
from snoek_server.files.model_settings import ModelSettings
from tests.server.test_inspect_and_run import DIGITS, snoek


@pytest.mark.parametrize("gains", [False, True])
def test_inspect_and_the_banner_say_when_fast_is_exact(monkeypatch, gains):
    monkeypatch.setattr(target, "SHORTS_GAIN", gains)
    placement = Hardware.find("cpu", 1, "fast").place(load_model(DIGITS), ModelSettings())
    for text in (placement.reason, snoek("inspect", DIGITS).stdout):
        assert ("so it runs exact" in text) != gains
