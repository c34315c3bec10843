"""Linear layers, against the same products in fp64."""

import pytest
import torch

from rlzoo.engine.models import linear as module
from rlzoo.engine.models.linear import for_decoding, linear


@pytest.mark.parametrize("leading", [(5,), (2, 3), (0,)])
@pytest.mark.parametrize("outputs", [7, 4100])
def test_values_and_gradients_which_add_to_those_that_are_there(leading, outputs):
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in ((*leading, 6), (outputs, 6), (outputs,))]
    inputs, weight, bias = exact = [each.detach().double().requires_grad_() for each in ours]
    ours[1].grad, weight.grad = (kept := torch.ones(outputs, 6)), torch.ones_like(weight)
    upstream, got, wanted = torch.randn(*leading, outputs), linear(*ours), inputs @ weight.T + bias
    got.backward(upstream)
    wanted.backward(upstream.double())
    pairs = [(got, wanted), (kept, weight.grad), *((a.grad, b.grad) for a, b in zip(ours, exact, strict=True))]
    with torch.no_grad():
        pairs.append((linear(ours[0], for_decoding(ours[1], rows=8, tokens=512), ours[2]), wanted))
    for first, second in pairs:
        torch.testing.assert_close(first.double(), second, atol=1e-3, rtol=1e-5)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="oneDNN only takes the place of MKL")
@pytest.mark.parametrize("portable", [False, True])
def test_portable_arithmetic_keeps_clear_of_onednn(portable, monkeypatch):
    monkeypatch.setattr(module, "is_portable", lambda: portable)
    with torch.no_grad(), torch.profiler.profile() as profile:
        linear(torch.ones(2, 3), for_decoding(torch.ones(4, 3), rows=2, tokens=512), None)
    assert any("mkldnn" in event.name for event in profile.events()) != portable
