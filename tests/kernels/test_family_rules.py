"""An op gets all that it needs of torch from its own folder."""

import graphlib
import subprocess
import sys
from pathlib import Path

import grimp
import pytest


@pytest.mark.in_turn(seconds=14)
def test_a_new_family_gets_a_gradient_vmap_and_a_full_graph_from_its_folder():
    command = [sys.executable, "-m", "tests.kernels.new_family"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.stdout.strip() == "passed", result.stderr


def test_no_files_of_the_ops_or_the_api_import_each_other_in_a_circle():
    graph = grimp.build_graph("lowp_kernels", cache_dir=None)
    imports = {
        module: graph.find_modules_directly_imported_by(module)
        for module in graph.modules
        if module.startswith(("lowp_kernels.ops", "lowp_kernels.api"))
    }
    assert "lowp_kernels.api.in_torch.routing" in imports["lowp_kernels.api.calls"]  # A lazy one.
    graphlib.TopologicalSorter(imports).prepare()  # It raises at a circle.
