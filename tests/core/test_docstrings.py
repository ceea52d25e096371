"""Each public function documents its parameters and its result, with an example that runs."""

import doctest
import inspect
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels import plugin

PUBLIC = {name: getattr(module, name) for module in (lk, plugin) for name in module.__all__}
FUNCTIONS = [name for name, x in PUBLIC.items() if inspect.isroutine(x)]
STORED_RESULTS = Path(__file__).parents[1] / "releases" / "55ef767" / "default.json"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_its_parameters_and_result_and_has_an_example(name):
    text, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    arguments = text.partition("\nArgs:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    \**(\w+):", arguments, re.MULTILINE) == list(signature.parameters)
    assert "\nReturns:\n" in text or signature.return_annotation in (None, "None")
    assert ">>> " in text.partition("\nExample:\n")[2]


@pytest.mark.parametrize("name", [name for name, x in PUBLIC.items() if callable(x)])
def test_the_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED_RESULTS, "results.json")
    names, runner = {"lk": lk, "np": np, **PUBLIC}, doctest.DocTestRunner(verbose=False)
    for examples in doctest.DocTestFinder().find(PUBLIC[name], name, module=False, globs=names):
        assert not runner.run(examples).failed
