# Everything is built under build/. CMake does the building; this file names the jobs.

JOBS ?= $(shell nproc)
# The scenarios mostly sleep, so far more run at once than there are cores.
TEST_JOBS ?= 24
PYTHON ?= python3

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all library demo test test-go test-native test-long test-slow test-asan lint format bench clean

TOOLS := build/tools
CTEST := ctest --output-on-failure --no-tests=error --parallel $(TEST_JOBS)
sources = $(shell find capi cpp_harness docs include tests $(foreach e,$(1),-name '*.$(e)' -print -o) -false)

# $(call build,DIRECTORY,TARGET)
build = cmake --build $(1) --parallel $(JOBS) --target $(2)

all: build/CMakeCache.txt
	$(call build,build,all)

library: build/CMakeCache.txt
	$(call build,build,rankcall_library)

demo: build/CMakeCache.txt
	$(call build,build,demo)
	build/bin/demo

build/CMakeCache.txt:
	cmake -S . -B build

# ---- Tests ----

test: test-go test-native

test-go:
	CGO_ENABLED=0 go build ./engine/...
	go test -race ./...

test-native: all
	cd build && $(CTEST) --label-exclude slow

test-long: test-slow test-asan

test-slow: all
	cd build && $(CTEST) --label-regex slow

test-asan:
	cmake -S . -B build/asan -DRANKCALL_ASAN=ON
	$(call build,build/asan,all)
	cd build/asan && $(CTEST) --label-exclude slow

# ---- Benchmarks ----

bench: bench-engine

bench-%: build/CMakeCache.txt
	@$(call build,build,$@)

# ---- Lint ----

lint: $(TOOLS)/ready $(TOOLS)/bin/staticcheck
	@unformatted=$$(gofmt -l capi engine tests); test -z "$$unformatted" || { echo "gofmt: $$unformatted"; exit 1; }
	go vet ./...
	$(TOOLS)/bin/staticcheck ./...
	@$(TOOLS)/bin/clang-format --dry-run --Werror $(call sources,c h cpp hpp)
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/ruff format --check
	$(TOOLS)/bin/mypy
	cmake -S . -B build/lint -DRANKCALL_WERROR=ON
	$(call build,build/lint,all)

format: $(TOOLS)/ready
	gofmt -w capi engine tests
	@$(TOOLS)/bin/clang-format -i $(call sources,c h cpp hpp)
	$(TOOLS)/bin/ruff format

$(TOOLS)/ready: .ci/requirements.txt
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(TOOLS)/bin/staticcheck:
	GOBIN=$(abspath $(@D)) go install honnef.co/go/tools/cmd/staticcheck@v0.8.2

clean:
	rm -rf build
