# Needs Python 3.10+, make and a C++ compiler; each target fetches whatever else it uses.
# docs/development.md has the details.
#
#   make demo     record an example HIP program, and write a Perfetto trace; ARGS go to `record`
#   make test     run the tests; ARGS='tests/cli -k summary' goes to pytest
#   make test-lowest  run some of them on the oldest dependencies that pyproject.toml allows
#   make bench    measure against the baselines; ARGS='--scale 0.05 perfetto' for a quick look
#   make gpu-report  check and measure wavespan on an AMD GPU, and write build/gpu-report.md
#   make build    install the checkout into .venv
#   make lint     lint-python and lint-native; FILES='...' limits them to those files or folders
#   make format   format the code, or FILES
#   make wheel    build the manylinux wheel in dist/; make test-packaging installs and tries it
#   make lock     pin the dependencies of pyproject.toml in requirements.lock

PYTHON ?= python3
export WAVESPAN_DEV_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/wavespan

SHELL := bash
.SHELLFLAGS := -eo pipefail -c
MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:

UV_VERSION := 0.13.15
UV_HOME := $(WAVESPAN_DEV_CACHE)/uv-$(UV_VERSION)
UV := $(UV_HOME)/bin/uv
export VIRTUAL_ENV := $(CURDIR)/.venv
export PATH := $(VIRTUAL_ENV)/bin:$(PATH)
# Without bytecode, each command would compile NumPy and Arrow anew.
unexport PYTHONDONTWRITEBYTECODE

FILES ?= .
find_files = $(sort $(shell find $(1) \( -name '.?*' -o -name __pycache__ -o -path ./build \) \
                 -prune -o -type f \( $(2) \) -print))
SOURCES := $(call find_files,$(wildcard tracer schemas exporters native/collector native/encode) \
                 native/bootstrap meson.build,-true)
PYTHON_FILES = $(call find_files,$(FILES),-name '*.py')
NATIVE_FILES = $(call find_files,$(FILES),-name '*.cpp' -o -name '*.h')

# Between them, these call each dependency.
LOWEST_TESTS := $(addprefix tests/, \
    batch/test_batch.py::test_a_dask_cluster_survives_a_worker_that_is_killed_mid_run \
    cli/test_completion.py cli/test_convert.py cli/test_summary.py cli/test_values.py \
    exporters/otlp/test_commands.py exporters/otlp/test_delivery.py exporters/perfetto/test_kinds.py \
    importers/test_corpus.py::test_records_match_the_manifest \
    reports/test_page.py::test_the_heat_map_shows_the_late_rank_although_all_steps_are_equally_long \
    reports/test_report_verb.py sampling/test_symbolising.py \
    stages/test_demangle.py)
LOWEST_TOOLS := hypothesis|perfetto|py-rattler|pytest|pytest-timeout|trustme
BUILD_OPTIONS := --no-build-isolation -Cbuild-dir=build/meson \
    -Csetup-args=-Dpython.install_env=venv -Csetup-args=-Dpython.bytecompile=-1

.PHONY: bench build demo fuzz gpu-report soak test test-lowest test-packaging wheel lint lint-python lint-native format reference lock clean always

build: build/installed

test: build
	pytest $(ARGS)

test-lowest: build/lowest/installed
	PATH=$(CURDIR)/build/lowest/bin:$$PATH pytest -q -p no:cacheprovider $(LOWEST_TESTS) $(ARGS)

demo: build
	@python tools/demo.py build/demo $(ARGS)

bench: build
	@python benchmarks/run.py $(ARGS)

gpu-report: build
	@python benchmarks/gpu_report.py build/gpu-report.md $(ARGS)

DURATION ?= 600
SOAKS ?= service visits injections
soak: build
	@for each in $(SOAKS); do python tests/soak/$$each.py $(DURATION); done

fuzz: build
	python tests/fuzz/fuzz.py $(DURATION) $(ARGS)

test-packaging: wheel build
	UV=$(UV) pytest -q -m packaging tests/packaging

# conda-forge's compiler brings glibc 2.28, and auditwheel refuses any newer symbol. The compiler
# also writes its own folder into each library as a search path, which must not reach users.
wheel: .venv/synced
	rm -rf build/wheel dist/*.whl
	CXX=$$(python tools/parts.py manylinux)/bin/x86_64-conda-linux-gnu-g++ \
	    $(UV) build -q --wheel --no-build-isolation -o build/wheel
	cd build/wheel && wheel unpack *.whl && patchelf --remove-rpath */wavespan/lib/*.so && wheel pack */
	auditwheel repair --plat manylinux_2_28_x86_64 --only-plat -w dist build/wheel/*.whl

lint: lint-python lint-native

# mypy and lint-imports check the installed package, where the folders have their importable names.
lint-python: build
	@$(if $(PYTHON_FILES),ruff check $(PYTHON_FILES) && ruff format --check $(PYTHON_FILES))
	@mypy -p wavespan | sed -E 's,^[^:]*site-packages/wavespan/,tracer/,; s,^tracer/(schemas|exporters)/,\1/,'
	@mypy --no-error-summary tools benchmarks examples
	@lint-imports --no-cache --no-logo

lint-native: build
	@$(if $(NATIVE_FILES),clang-format --dry-run --Werror $(NATIVE_FILES))
	@python tools/tidy.py $(NATIVE_FILES)

format: .venv/synced
	@$(if $(PYTHON_FILES),ruff check -q --fix-only $(PYTHON_FILES) && ruff format $(PYTHON_FILES))
	@$(if $(NATIVE_FILES),clang-format -i $(NATIVE_FILES))

reference: build
	python schemas/generate.py kinds docs/record-kinds.md
	python schemas/generate.py losses docs/losses.md
	python schemas/generate.py counters docs/counter-names.md
	python tools/cli_reference.py docs/cli.md

lock: | $(UV)
	$(UV) pip compile -q --universal --python-version 3.10 --all-extras --group dev \
	    --no-header --no-annotate pyproject.toml -o requirements.lock

clean:
	rm -rf build dist

$(UV):
	@mkdir -p $(WAVESPAN_DEV_CACHE)
	flock $(UV_HOME).lock sh -c '$(PYTHON) -m venv $(UV_HOME) && $(UV_HOME)/bin/pip install -q uv==$(UV_VERSION)'

.venv/synced: requirements.lock Makefile | $(UV)
	@test -x .venv/bin/python || $(UV) venv -q --python $$($(PYTHON) -c 'import sys; print(sys.executable)')
	$(UV) pip sync -q requirements.lock
	@printf "%s\n" $(CURDIR)/{tests,tools} > $$(echo .venv/lib/*/site-packages)/test-support.pth
	@touch $@

# Rewritten only when a file is added or removed.
build/source-list: always
	@mkdir -p build
	@cmp -s $@ <(echo $(SOURCES)) || echo $(SOURCES) > $@

# The full install, as a user gets it. It finds new files and removes old ones.
build/configured: .venv/synced build/source-list pyproject.toml meson.build
	@echo "Building wavespan into .venv"
	@$(UV) pip install -q --no-deps --reinstall --no-cache $(BUILD_OPTIONS) .
	@touch $@ build/installed

# The quick install, after files were only edited.
build/installed: build/configured $(SOURCES)
	@ninja -C build/meson --quiet | sed '/^ninja: /d'
	@meson install -C build/meson --no-rebuild --only-changed --quiet
	@touch $@

# Each dependency at its lower bound. The test tools come second, so that they raise none of those.
build/lowest/synced: pyproject.toml .venv/synced
	$(UV) venv -q --clear --python .venv/bin/python $(@D)
	$(UV) pip install -q --python $(@D) --resolution lowest-direct --only-binary :all: \
	    --all-extras -r pyproject.toml
	$(UV) pip freeze -q --python $(@D) > $(@D)/versions.txt
	grep -E '^($(LOWEST_TOOLS))==' requirements.lock | \
	    $(UV) pip install -q --python $(@D) -c $(@D)/versions.txt -r -
	@cp .venv/lib/*/site-packages/test-support.pth $(@D)/lib/*/site-packages
	@touch $@

# The wheel is made from what `make build` compiled.
build/lowest/installed: build/lowest/synced build/installed
	@$(UV) build -q --wheel --clear $(BUILD_OPTIONS) -o $(@D)/wheel
	@$(UV) pip install -q --python $(@D) --no-deps --reinstall --no-cache $(@D)/wheel/*.whl
	@touch $@
