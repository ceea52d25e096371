"""The shape of the source's imports. `make lint` checks the layers of folders."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions count too, and those that only mypy reads."""
    graph = grimp.build_graph("lowp_kernels", "lowp_backends", "lowp_pytest", cache_dir=None)
    # grimp sees no compiled module, so it takes the import of `_native` for one of its package.
    graph.remove_import(importer="lowp_backends.cpp.library", imported="lowp_backends.cpp")
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(imports) > 100
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"a circle of imports: {' -> '.join(reversed(error.args[1]))}")
