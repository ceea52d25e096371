import pytest

from lowp_kernels.commits.bisect import search
from tests.history.conftest import BARELY, choose


@pytest.mark.parametrize("fault", [BARELY, pytest.param("cost *= 1.3", marks=pytest.mark.slow)])
@pytest.mark.in_turn(seconds=25)
def test_the_planted_commit_is_found(cli, change, fault):
    first = change()
    change(), change()
    planted = change(fault, "Tidy up")
    change(fault), change(fault)
    result = cli("bisect", first, *choose())
    assert result.returncode == 0
    assert result.stdout.endswith(f"The change is in {planted} (Tidy up)\n")


@pytest.mark.slow
def test_a_commit_that_cannot_be_measured_stays_a_suspect(cli, change):
    first, broken, planted = change(), change("def ("), change(BARELY)
    result = cli("bisect", first, *choose())
    assert result.stdout.splitlines()[-2:] == [f"  {name} (Change)" for name in (broken, planted)]


@pytest.mark.slow
def test_with_no_change_there_is_nothing_to_find(cli, change):
    change(), change("cost *= 2")
    result = cli("bisect", "HEAD~1", *choose(), "--metric", "error")
    assert (result.returncode, "no change of error" in result.stderr) == (2, True)


@pytest.mark.parametrize("culprit", range(9))
def test_the_search_is_quick_and_steps_around_what_it_cannot_measure(culprit):
    asked = []
    assert list(search(9, lambda i: asked.append(i) or i >= culprit)) == [culprit]
    assert len(asked) <= 4
    found = search(9, lambda i: None if i in (3, 4) else i >= culprit)
    assert list(found) == ([3, 4, 5] if culprit in (3, 4, 5) else [culprit])
