import pytest

import vbtensor as vb
from vbtensor.layers.models import ResNet


@pytest.mark.parametrize(("depth", "count"), [(18, 11_689_512), (50, 25_557_032)])
def test_it_has_the_published_number_of_parameters(depth, count):
    assert sum(p.size for p in ResNet(depth).parameters()) == count


def test_the_stem_for_small_images_keeps_their_size():
    summaries = [ResNet(10, 3, 1, 2, small).summary(vb.ones(5, 32, 32, 1)) for small in (True, False)]
    assert "(5, 4, 4, 16)" in summaries[0] and "(5, 1, 1, 16)" in summaries[1]


def test_an_unknown_depth_is_explained():
    with pytest.raises(ValueError, match=r"one of \[10, 18.*got 20"):
        ResNet(20)
