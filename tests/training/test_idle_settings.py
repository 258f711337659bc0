"""A setting works, or is refused before the training."""

import pytest
from conftest import late_plant

import dynuq


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"fast": False, "precision": "bf16"}, "bf16"),
        ({"fast": False, "cuda_graph": True}, "cuda_graph"),
        ({"device": "cpu", "cuda_graph": True}, "cuda_graph"),
        ({"linear": False, "cubic": True}, "cubic"),
        ({"effort": 2, "epochs": 5}, "effort"),
    ],
)
def test_a_setting_that_another_turns_off_is_refused(settings, name):
    with pytest.raises(dynuq.InputError, match=name):
        dynuq.fit(late_plant(), **settings)


@pytest.mark.parametrize("settings", [{"physics": True}, {"patience": 2, "validation": None}])
def test_a_setting_that_a_regression_cannot_use_is_refused(settings):
    with pytest.raises(dynuq.InputError, match=next(iter(settings))):
        dynuq.regression.fit(range(10), range(10), **settings)
