# Each target first sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
NATIVE_SOURCES := CMakeLists.txt tools/native_cache.cmake $(shell find plugins/include plugins/lowp_backends/cpp/src -type f)
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
STUBGEN := $(BIN)/python -m nanobind.stubgen -q -m lowp_backends.cpp._native -O plugins/lowp_backends/cpp
FLOORS := $(CURDIR)/build/floors
# Between them, these use each dependency.
FLOOR_TESTS := tests/core/test_assert_ulp.py tests/checking/test_check.py tests/harness/test_command.py \
	tests/history/test_settings.py tests/history/test_store.py \
	tests/kernels/test_arrays.py tests/kernels/test_exact_mode.py
COMMITS ?= 5
GPU_PYTHON ?= 3.12
export PATH := $(PATH):$(CURDIR)/.venv/tools/bin

.PHONY: setup stub tools bench test floors lint native sanitize emulated exhaustive gpu wheels full history cases coefficients sweeps targets trial zoo synthetic clean
.DEFAULT_GOAL := test

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt $(NATIVE_SOURCES)
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) pip scikit-build-core nanobind --upgrade
	LOWP_NATIVE_CACHE="$(CURDIR)/.asv/native" \
		$(PIP) --no-build-isolation --config-settings build-dir=build/editable --editable '.[dev]'
	-$(STUBGEN)
	@touch $@

# The compiled module's types, for mypy. Setup writes them too, unless there was no compiler.
stub:
	$(STUBGEN)

# Programs without which a few tests skip.
tools: setup
	npm install --silent --prefix .venv/axe axe-core@4
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/tools" --channel conda-forge actionlint firefox

# ARGS go to `lowp compare`, as in ARGS="--op sum --table".
bench: setup
	$(BIN)/lowp compare --no-table --json reports/latest.json --html reports/html $(ARGS)

test: setup
	$(PYTEST) $(ARGS)

# A part of the tests, on the lowest versions that pyproject.toml allows. torch is conda-forge's CPU
# build, as PyPI's old wheels bring gigabytes of CUDA.
$(FLOORS)/installed: pyproject.toml tools/floors.py | setup
	mkdir -p "$(FLOORS)"
	$(BIN)/python tools/floors.py > "$(FLOORS)/all.txt"
	grep -v '^torch==' "$(FLOORS)/all.txt" > "$(FLOORS)/pip.txt"
	micromamba create --quiet --yes --prefix "$(FLOORS)/env" --channel conda-forge python=3.11 pip \
		"py$$(grep '^torch==' "$(FLOORS)/all.txt")=cpu*"
	"$(FLOORS)/env/bin/pip" install --quiet --no-compile --requirement "$(FLOORS)/pip.txt" \
		gfloat hypothesis safetensors
	@touch $@

floors: $(FLOORS)/installed
	"$(FLOORS)/env/bin/pip" install --quiet --no-deps --no-build-isolation \
		--config-settings build-dir="$(FLOORS)/native" --editable .
	"$(FLOORS)/env/bin/python" -m pytest $(or $(ARGS),$(FLOOR_TESTS))

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(filter %.h %.cpp,$(NATIVE_SOURCES)) tests/cpp/*.cpp tests/cpp/*.h \
		plugins/lowp_backends/cuda/kernels/*.cuh tests/cuda/stand_in/*.h
	$(BIN)/mypy
	MYPYPATH=examples/project $(BIN)/mypy examples
	$(BIN)/lint-imports

# The C++ tests, with warnings as errors.
native: OPTIONS = -DCMAKE_BUILD_TYPE=Release
sanitize: OPTIONS = -DLOWP_SANITIZE=ON -DCMAKE_CXX_FLAGS=-O1
native sanitize:
	cmake -S . -B build/$@ -DLOWP_TESTS=ON -DLOWP_WERROR=ON $(OPTIONS)
	cmake --build build/$@ --parallel $(shell getconf _NPROCESSORS_ONLN)
	build/$@/tests/cpp/check_kernels

# The kernels' tests on the AVX-512 source, for a processor with only AVX2. Any later target
# installs the real build again.
emulated: setup
	@rm .venv/installed
	$(PIP) --no-build-isolation --no-deps --config-settings build-dir=build/emulated \
		--config-settings cmake.define.LOWP_EMULATE_AVX512=ON --editable .
	LOWP_TEST_BACKENDS=cpp-avx512 $(PYTEST) tests/kernels $(ARGS)

exhaustive: setup
	$(BIN)/pytest -m slow tests/kernels/test_exhaustive.py

# With WHEELS=FOLDER it needs no network and no .venv. ARGS may be "--part first".
gpu: $(if $(WHEELS),,setup)
	$(if $(WHEELS),$(PYTHON),$(BIN)/python) tools/on_gpu.py $(if $(WHEELS),--wheels "$(WHEELS)") $(ARGS)

wheels: setup
	$(BIN)/python tools/on_gpu.py --wheels wheels --download $(GPU_PYTHON)

full: setup lint native sanitize
	$(PYTEST) -m ''

history: setup
	$(BIN)/lowp run HEAD~$(COMMITS)..HEAD $(ARGS)
	$(BIN)/lowp report --output reports/html

cases: setup
	$(BIN)/lowp cases --backend cpp --backend numpy > benchmarks/cases.new && mv benchmarks/cases.new benchmarks/cases.txt

coefficients:
	$(BIN)/python tools/derive_coefficients.py > build/coefficients.h
	mv build/coefficients.h plugins/include/lowp/math/

# The figures of docs/kernels.md.
sweeps: setup
	$(BIN)/lowp sweep exp expm1 log log1p sqrt rsqrt sin cos tan atan tanh erf sigmoid atan2 gelu silu \
		--dtype float32 --backend cpp --backend torch --backend numpy-native \
		--json reports/sweeps.json $(ARGS)

# The figures of docs/performance.md.
targets: setup
	$(BIN)/python -m tools.targets $(ARGS)

trial: setup
	$(BIN)/python -m benchmarks.gate $(ARGS)

# The table of docs/trials.md.
zoo: setup
	$(BIN)/python -m tools.zoo $(ARGS)

synthetic: setup
	$(BIN)/python -m benchmarks.synthetic $(ARGS)

clean:
	rm -rf .venv build .asv/env .asv/native
