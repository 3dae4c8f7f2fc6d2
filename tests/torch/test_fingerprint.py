import pytest
import torch

from rankcall.torch._tree import fingerprint


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.int16])
@pytest.mark.parametrize("places", [(0, 8), (3, 4), (0, 2048), (4999, 4998)])
def test_values_that_swap_places_change_the_fingerprint(dtype, places):
    indices = torch.arange(5000).to(dtype)
    swapped = indices.clone()
    swapped[list(places)] = indices[list(reversed(places))]
    assert fingerprint(None, [indices]) == fingerprint(None, [indices.clone()])
    assert fingerprint(None, [indices]) != fingerprint(None, [swapped])
