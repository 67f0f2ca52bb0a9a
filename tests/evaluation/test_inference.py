import platform

import pytest
import torch
import torch.nn.functional as F

from overnight.evaluation import inference
from overnight.models.device import Device


@pytest.mark.hardware
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")
def test_the_route_for_amd_gives_the_same_products(monkeypatch):
    x, weight, bias, routed = torch.randn(5, 256), torch.randn(256, 256), torch.randn(256), []
    linear = inference._linear
    monkeypatch.setattr(inference, "_onednn_is_quicker", lambda: True)
    monkeypatch.setattr(inference, "_linear", lambda *given: routed.append(given) or linear(*given))
    with inference.scoring(Device(torch.device("cpu"), "fp32")):
        products = F.linear(x, weight), torch.addmm(bias, x, weight)
    assert len(routed) == 2
    torch.testing.assert_close(products, (x @ weight.T, x @ weight + bias), atol=1e-3, rtol=0)
