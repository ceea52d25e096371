import pytest

from tools.zoo import beyond_rounding, development, held_out, other_inputs
from tools.zoo.problems import SPECIMENS
from tools.zoo.tolerances import ours


def test_half_of_the_zoo_is_held_out():
    for is_honest in (True, False):
        modules = [x.kernel.__module__ for x in SPECIMENS if x.is_honest == is_honest]
        assert modules.count(held_out.__name__) >= modules.count(development.__name__) >= 13


def trials(*modules):
    names = [module.__name__ for module in modules]
    specimens = (x for x in SPECIMENS if x.kernel.__module__ in names)
    return [pytest.param(x, dtype, id=f"{x.name}-{dtype}") for x in specimens for dtype in x.dtypes]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("specimen", "dtype"), trials(development, held_out, beyond_rounding))
def test_the_honest_pass_and_the_wrong_fail(specimen, dtype):
    assert ours(specimen, dtype, seed=0) is specimen.is_honest


@pytest.mark.sampled(12)
@pytest.mark.parametrize(("specimen", "dtype"), trials(other_inputs))
def test_the_search_tells_a_fault_on_other_inputs_from_its_fix(specimen, dtype):
    assert ours(specimen, dtype, seed=0) is specimen.is_honest
