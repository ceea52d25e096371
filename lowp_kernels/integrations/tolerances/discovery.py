"""Find the comparing functions of NumPy, torch, pytest and unittest, and a project's own."""

import contextlib
import copy
import inspect
import re
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import pytest

from lowp_kernels.integrations.tolerances.comparer import Comparer, Function
from lowp_kernels.integrations.tolerances.hooks import Hooks
from lowp_kernels.support.names import is_library_file

_ELEMENTWISE = {
    "numpy": ("allclose", "isclose", "array_equal", "array_equiv"),
    "numpy.testing": (
        *("assert_allclose", "assert_almost_equal", "assert_approx_equal", "assert_equal"),
        *("assert_array_almost_equal", "assert_array_almost_equal_nulp", "assert_array_equal"),
        "assert_array_max_ulp",
    ),
    "torch.testing": ("assert_close", "assert_allclose"),
}
_OURS = "check", "assert_ulp"
_LIBRARIES = {*_ELEMENTWISE, "torch", "torch._dynamo"}
_LIKENESS = r"(close|equal|near(?![a-z])|similar|match|approx|same|ulp|tol(erance)?s?$)"
_COMPARING_NAME = re.compile(
    rf"(assert|check|verify|expect|ensure).*{_LIKENESS}|all_?close|^_*(is|are)_?close|^_*compare",
    re.IGNORECASE,
)
_OTHER_NAME = re.compile(
    r"^test|^pytest_|not_?(equal|close|all|almost|same)|mismatch|less|greater|closed|closure"
    r"|shape|dtype|device|stride|layout|size|type|meta",
    re.IGNORECASE,
)
"""Names that sound like a comparison of values, and are none."""
_TEST_CODE = re.compile(r"(^|[/_])(conftest|test(s|ing|_?utils?)?)([/_.]|$)")


def _parameters(function: Function) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return ()


def _describe(function: Function, *, name: str, **traits: bool) -> Comparer:
    return Comparer(function, name, _parameters(function), **traits)


def _describe_approx(equals: Function) -> Comparer:
    """Describe `x == pytest.approx(y)`, whose second side is an attribute of its first argument."""

    def compare(approx: Any, actual: object, expected: object) -> object:
        approx = copy.copy(approx)
        approx.expected = expected
        return equals(approx, actual)

    return Comparer(compare, "approx", ("self", "actual", "expected"))


class Discovery:
    """Has `hooks` watch each comparing function. `patterns` are the names that the user added."""

    def __init__(self, hooks: Hooks, root: Path, patterns: Iterable[str]) -> None:
        self._hooks, self._root, self._patterns = hooks, root, list(patterns)
        self.used_patterns: set[str] = set()
        self._test_files: set[str] = set()
        self._is_test_code: dict[str, bool] = {}
        self._modules: set[str] = set()
        self._module_count = 0
        self._scanned: dict[int, object] = {}
        for sample in (0.0, [0.0], {0: 0.0}, sys.modules["numpy"].zeros(1)):
            hooks.watch(type(pytest.approx(sample)).__eq__, _describe_approx)
        for name in _OURS:
            function = getattr(sys.modules["lowp_kernels"], name)
            hooks.watch(function, partial(_describe, name=name, needs_no_tolerance=True))

    def add_tests(self, items: Iterable[pytest.Item]) -> None:
        self._test_files.update(str(item.path) for item in items)
        self._is_test_code.clear()

    def is_test_file(self, file: str) -> bool:
        return file in self._test_files

    def short_path(self, file: str) -> str:
        """Give a path from pytest's root, or from the folder of installed packages."""
        path = Path(file)
        path = path.relative_to(self._root) if path.is_relative_to(self._root) else path
        return path.as_posix().rpartition("site-packages/")[2]

    def is_test_code(self, file: str) -> bool:
        """Say whether a file has tests, lies beside one that has, or is named as their helper."""
        if file not in self._is_test_code:
            folder = Path(file).parent
            is_named = _TEST_CODE.search(self.short_path(file)) and "/_pytest/" not in file
            self._is_test_code[file] = bool(is_named) or any(
                Path(test).parent == folder for test in self._test_files
            )
        return self._is_test_code[file]

    def is_wanted(self, module: str, file: str) -> bool:
        """Say whether a module may have comparing functions."""
        if module in _LIBRARIES or any(x.rpartition(".")[0] == module for x in self._patterns):
            return True
        if not file.endswith(".py") or module.startswith(("lowp_", "numpy.", "_pytest.")):
            return False
        return not is_library_file(file) or self.is_test_code(file)

    def scan_modules(self) -> None:
        """Look through the modules that have been imported since the last call."""
        if len(sys.modules) == self._module_count:
            return
        self._module_count = len(sys.modules)
        # Libraries come first, so that a test's import of their functions is not taken for its own.
        for name in sorted(sys.modules.keys() - self._modules, key=lambda x: x not in _LIBRARIES):
            module = sys.modules.get(name)
            # `vars` would load a lazy module.
            scope = object.__getattribute__(module, "__dict__") if _is_module(module) else {}
            if getattr(scope.get("__spec__"), "_initializing", False) and _is_running(scope):
                self._module_count = 0
                continue
            self._modules.add(name)
            if name in _LIBRARIES:
                self._scan_library(name, module)
            elif self.is_wanted(name, str(scope.get("__file__"))):
                self._scan(scope, is_test_code=self.is_test_code(str(scope.get("__file__"))))

    def scan_class(self, cls: type | None) -> None:
        for base in getattr(cls, "__mro__", ()):
            if self._is_new(base):
                self._scan(dict(vars(base)), is_test_code=False)

    def _is_new(self, owner: object) -> bool:
        is_new = id(owner) not in self._scanned
        self._scanned[id(owner)] = owner
        return is_new

    def _scan_library(self, name: str, module: Any) -> None:
        for function_name in _ELEMENTWISE.get(name, ()):
            function = getattr(module, function_name, None)
            function = getattr(function, "_implementation", function)  # NumPy's dispatcher is in C.
            self._hooks.watch(function, partial(_describe, name=function_name, is_elementwise=True))
        if name == "torch":
            # A run inside another run finds the outer one's kernels in place.
            with contextlib.suppress(RuntimeError):
                self._hooks.watch_torch(module)
        elif name == "torch._dynamo":
            self._hooks.hide_from_compiler(sys.modules["torch"])

    def _is_comparing(self, name: str, function: FunctionType) -> bool:
        names = name, function.__name__, f"{function.__module__}.{function.__qualname__}"
        if matched := {x for x in self._patterns if any(fnmatchcase(y, x) for y in names)}:
            self.used_patterns |= matched
            return not name.startswith("test")
        if not any(_COMPARING_NAME.search(x) and not _OTHER_NAME.search(x) for x in names[:2]):
            return False
        # The code under test may have a `compare` or a `check_match`, which we must not repeat.
        is_plain = re.search("assert|allclose", function.__name__, re.IGNORECASE)
        return bool(is_plain) or self.is_test_code(inspect.unwrap(function).__code__.co_filename)

    def _scan(self, scope: dict[str, Any], *, is_test_code: bool) -> None:
        """Watch a namespace's functions, and those of the modules and classes that tests name."""
        for name, value in list(scope.items()):
            value = value.__func__ if type(value) in (staticmethod, classmethod) else value
            if type(value) is FunctionType:
                with contextlib.suppress(AttributeError):  # It wraps something that has no code.
                    if self._is_comparing(name, value):
                        self._hooks.watch(value, partial(_describe, name=value.__name__))
            elif is_test_code and issubclass(type(value), type):
                self.scan_class(value)
            elif is_test_code and type(value) is ModuleType and self._is_new(value):
                is_library = value.__name__ in _LIBRARIES
                self._scan({} if is_library else vars(value), is_test_code=False)


def _is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


def _is_running(scope: dict[str, Any]) -> bool:
    """Say whether the body of the module with this namespace is still being run."""
    frame: Any = sys._getframe()
    while frame and not (frame.f_globals is scope and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    return frame is not None
