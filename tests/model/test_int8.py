import pytest
import torch

from conan_ray.model.int8 import quantise


def quantised_on(monkeypatch, layer, vnni, avx2):
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: vnni)
    monkeypatch.setattr(torch.cpu, "_is_avx2_supported", lambda: avx2)
    quantise(model := torch.nn.Sequential(layer))
    return model[0]


@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="this processor has no AVX2")
@pytest.mark.parametrize("vnni", [False, True])
def test_the_largest_values_do_not_overflow(monkeypatch, vnni):
    """Each value is its row's largest, so that rounding loses nothing."""
    torch.manual_seed(0)
    layer, states = torch.nn.Linear(96, 40), torch.randn(2, 7, 96).sign() * torch.rand(2, 7, 1)
    layer.weight.data = layer.weight.data.sign() * torch.rand(40, 1)
    quantised = quantised_on(monkeypatch, layer, vnni, avx2=True)
    assert quantised is not layer
    torch.testing.assert_close(quantised(states), layer(states), atol=1e-4, rtol=0)


def test_a_processor_with_no_fast_product_stays_in_fp32(monkeypatch):
    layer = torch.nn.Linear(4, 4)
    assert quantised_on(monkeypatch, layer, vnni=False, avx2=False) is layer
