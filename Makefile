# Everything is built under build/. CMake does the building; this file names the jobs.

JOBS ?= $(shell nproc)
# The scenarios mostly sleep, so far more run at once than there are cores.
TEST_JOBS ?= 24
PYTHON ?= python3
PREFIX ?= /usr/local

# These have names that other tools export, so only the command line sets them.
BUILD := build
ARCH := $(shell uname -m)
SYSROOT = $(BUILD)/conda/$(ARCH)/$(ARCH)-conda-linux-gnu/sysroot

# A job's settings, such as RANKCALL_LIBRARY, must not steer the tests.
unexport $(filter RANKCALL_%,$(.VARIABLES))

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all library bytecode demo demo-recovery preload install aarch64 portable wheel portable-wheel wheels abi-update
.PHONY: test test-go test-native test-python lint-and-test test-long test-slow test-slow-everywhere test-examples-ran
.PHONY: asan test-asan test-aarch64 test-aarch64-quick test-aarch64-slow test-portable soak soak-control soak-snapshot
.PHONY: test-planted test-partition test-wheel test-torch test-torch-machines test-torch-oldest test-dgl test-paddle
.PHONY: bench bench-python bench-dgl bench-rpc bench-ps bench-snapshot bench-recovery bench-scale
.PHONY: lint lint-sources lint-build format proto clean

# Python environments. Each is made from the file of its name in .ci/requirements.
TOOLS := $(BUILD)/tools
PYTEST := $(BUILD)/pytest
TORCH := $(BUILD)/torch
PADDLE := $(BUILD)/paddle
# This has only the packages that it adds to TORCH.
TORCHFT := $(BUILD)/torchft
# These are from conda-forge.
BIOME := $(BUILD)/biome
DGL := $(BUILD)/dgl
OLDEST_TORCH := $(BUILD)/torch-2.3
WITH_COMMAND := RANKCALL_COMMAND="$(abspath $(BUILD))/bin/rankcall"
WITH_PACKAGE := $(WITH_COMMAND) PYTHONPATH="$(CURDIR)/capi/python" RANKCALL_LIBRARY="$(abspath $(BUILD))/lib/librankcall.so"

CTEST := ctest --output-on-failure --no-tests=error --parallel $(TEST_JOBS)
sources = $(shell find capi cpp_harness docs include tests $(foreach e,$(1),-name '*.$(e)' -print -o) -false)

# $(call build,DIRECTORY,TARGET)
build = cmake --build $(1) --parallel $(JOBS) --target $(2)

# $(call together,COMMAND,COMMAND) runs both at once, and fails if either does. They are the ends of a pipe, which
# carries the first's status, because a command in the background would ignore Ctrl-C.
together = { { ($(1)) >&9 9>&-; echo $$?; } | \
    { ($(2)) </dev/null 9>&-; second=$$?; read first && exit $$((first | second)); }; } 9>&1

# $(call meanwhile,TARGETS,OTHER_TARGETS) gives the other targets the time that the first leave idle. Nothing in
# those may fail for being slow, and neither list may build what the other does.
meanwhile = $(call together,nice -n 19 $(MAKE) $(2),$(MAKE) $(1))

# $(call need,COMMAND,DEBIAN_PACKAGE)
need = command -v $(1) >/dev/null || { echo "$@ needs $(1); on Debian: apt-get install $(2)" >&2; exit 1; }

# The tests join the build only when a job needs them, so that the library can be built without their tools.
LIBRARY_CONFIGURED := $(BUILD)/cmake_install.cmake
ALL_CONFIGURED := $(BUILD)/tests-configured

all: $(ALL_CONFIGURED)
	$(call build,$(BUILD),all)

library: $(LIBRARY_CONFIGURED)
	$(call build,$(BUILD),rankcall_library rankcall_command)

# pip does this as it installs. Without it, each process that a test or a job starts may compile the package anew.
bytecode:
	@$(PYTHON) -m compileall -q capi/python

demo: $(ALL_CONFIGURED)
	$(call build,$(BUILD),demo)
	$(BUILD)/bin/demo

demo-recovery: library bytecode $(TORCH)/ready
	$(WITH_PACKAGE) $(TORCH)/bin/python docs/examples/recovery_demo.py

$(LIBRARY_CONFIGURED):
	cmake -S . -B $(BUILD) -DRANKCALL_TESTS=OFF

$(ALL_CONFIGURED):
	cmake -S . -B $(BUILD) -DRANKCALL_TESTS=ON
	touch $@

# ---- Packaging ----

preload: library
	cmake -S capi/mindio -B $(BUILD)/preload -DMINDIO_SRC:PATH="$$(realpath -m -- "$(or $(MINDIO_SRC),$(error \
	    say where MindIO's source is: make preload MINDIO_SRC=DIR))")" \
	    -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$(abspath $(BUILD))/lib"
	$(call build,$(BUILD)/preload,all)

install: library
	DESTDIR="$(DESTDIR)" cmake --install $(BUILD) --prefix "$(PREFIX)"

abi-update:
	$(PYTHON) -B tests/packaging/abi/check_abi.py --append

aarch64:
	@$(call need,aarch64-linux-gnu-g++,g++-aarch64-linux-gnu)
	cmake -S . -B $(BUILD)/aarch64 -DCMAKE_TOOLCHAIN_FILE="$(CURDIR)/capi/toolchains/aarch64.cmake"
	$(call build,$(BUILD)/aarch64,all)

PORTABLE = $(BUILD)/portable/$(ARCH)
PORTABLE_TOOLCHAIN = -DCMAKE_TOOLCHAIN_FILE="$(CURDIR)/capi/toolchains/portable.cmake" \
    -DRANKCALL_ARCH=$(ARCH) -DRANKCALL_SYSROOT="$$(realpath -m -- "$(SYSROOT)")"

# CMake would keep the flags of an earlier SYSROOT, so this starts afresh. Go's cache makes that quick.
portable: $(if $(filter file,$(origin SYSROOT)),$(BUILD)/conda/$(ARCH)/ready)
	@test $(ARCH) = $$(uname -m) || $(call need,$(ARCH)-linux-gnu-gcc,gcc-$(subst _,-,$(ARCH))-linux-gnu)
	rm -rf $(PORTABLE) $(PORTABLE)-build
	cmake -S . -B $(PORTABLE)-build -DRANKCALL_TESTS=OFF $(PORTABLE_TOOLCHAIN)
	$(call build,$(PORTABLE)-build,all)
	DESTDIR= cmake --install $(PORTABLE)-build --prefix "$(abspath $(PORTABLE))"

WHEEL = $(PYTEST)/bin/pip wheel --disable-pip-version-check --no-deps --wheel-dir $(BUILD)/dist .

wheel: $(PYTEST)/ready
	$(WHEEL)

# The check keeps the tag true, whatever SYSROOT holds.
portable-wheel: portable $(PYTEST)/ready
	$(PYTHON) -B tests/packaging/portable/check_versions.py $(PORTABLE)/lib/librankcall.so
	SKBUILD_CMAKE_ARGS="$$(printf '%s;' $(PORTABLE_TOOLCHAIN))" \
	    SKBUILD_WHEEL_TAGS="py3-none-manylinux_2_17_$(ARCH);py3-none-manylinux2014_$(ARCH)" $(WHEEL)

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
CONDA_PLATFORM_x86_64 := linux-64
CONDA_PLATFORM_aarch64 := linux-aarch64

CONDA_CREATE = $(CONDA) create --yes --quiet --prefix "$(abspath $(@D))" --override-channels --channel conda-forge

# The libgcc is for test-portable: this machine's own does not load with glibc 2.17.
$(BUILD)/conda/%/ready:
	$(if $(CONDA_PLATFORM_$*),,$(error ARCH must be x86_64 or aarch64, not $*))
	$(if $(CONDA),,$(error install micromamba to fetch the glibc 2.17 sysroot, or name your own with SYSROOT=DIR))
	rm -rf $(@D)
	$(CONDA_CREATE) sysroot_$(CONDA_PLATFORM_$*)=2.17 libgcc-devel_$(CONDA_PLATFORM_$*)
	touch $@

# ---- Tests ----

NATIVE_TESTS = cd $(BUILD) && $(CTEST) --label-exclude slow
PYTHON_TESTS = $(WITH_PACKAGE) $(PYTEST)/bin/pytest tests/python

# ctest and pytest each leave a core idle, so they run at once. pytest's output is shown last, to keep the two apart,
# and until then it is in $(BUILD)/pytest.log.
test: test-go all bytecode $(PYTEST)/ready
	$(call together,$(PYTHON_TESTS) >$(BUILD)/pytest.log 2>&1,$(NATIVE_TESTS)); \
	    status=$$?; cat $(BUILD)/pytest.log; exit $$status

# The same checks as `make lint test`, sooner. It leaves warnings as errors in $(BUILD), to build only once.
lint-and-test:
	$(MAKE) lint-build LINT_BUILD=$(BUILD)
	$(call meanwhile,test,lint-sources)

# With -trimpath, the build shares Go's cache with that of the command. The tests often wait, so more packages run
# than there are cores, and none sleeps the second that the race detector would add at its exit.
test-go:
	CGO_ENABLED=0 go build -trimpath ./engine/...
	GORACE=atexit_sleep_ms=0 go test -race -p $$((2 * $(JOBS))) ./...

test-native: all
	$(NATIVE_TESTS)

test-python: library bytecode $(PYTEST)/ready
	$(PYTHON_TESTS)

# The first two lines are tests that leave the cores half idle, beside work that only computes. The tests of the
# third have tight limits or fill the cores, so they run alone. The soak is measured in time, so it is beside
# the scenarios that only sleep.
test-long: all
	$(call meanwhile,test-partition test-wheel test-dgl test-paddle, \
	    $(TORCH)/ready test-planted soak-snapshot asan aarch64 FROM=$(FROM))
	$(call meanwhile,test-slow-everywhere,soak-control FROM=$(FROM))
	$(MAKE) test-torch test-asan test-aarch64-quick
	$(MAKE) test-portable ARCH=x86_64
	$(MAKE) test-portable ARCH=aarch64

# It reads the marks that test and test-long leave as they run the manual's examples, so it comes after both.
test-examples-ran: $(PYTEST)/ready
	$(PYTEST)/bin/pytest tests/manual

test-slow: all
	@$(call need,pkg-config,pkgconf)
	cd $(BUILD) && $(CTEST) --label-regex slow

# The slow scenarios sleep for three minutes, which is as long for both architectures as for one.
test-slow-everywhere:
	$(call together,$(MAKE) test-aarch64-slow,$(MAKE) test-slow)

# One simulated job of 100,000 ranks, and then more seeds for this long: from FROM, or else fresh ones.
SOAK ?= 1m
FROM ?= 0
test-long: FROM := 100000

soak: soak-control soak-snapshot

soak-control:
	go test ./engine/control -run '^TestChaos$$' -count=1 -timeout=0 -v -soak=$(SOAK) -from=$(FROM)

soak-snapshot:
	go test ./engine/snapshot/internal/simulation -run '^TestRecoveries$$' -count=1 -timeout=0 -v -recoveries=100000 -from=$(FROM)

test-planted:
	go test -tags planted -count=1 -timeout=30m ./tests/planted

# It makes network namespaces, which takes root or a user namespace: unshare --map-root-user make test-partition.
test-partition:
	go test -tags partition -count=1 ./tests/partition

# The oldest Python that the package allows, and the newest.
OTHER_PYTHONS = $(BUILD)/python-3.10 $(BUILD)/python-3.15

wheels: wheel
	$(MAKE) portable-wheel ARCH=x86_64
	$(MAKE) portable-wheel ARCH=aarch64

test-wheel: library wheels $(OTHER_PYTHONS:=/ready)
	$(WITH_COMMAND) PYTHONPATH=tests/python $(PYTEST)/bin/pytest tests/python/install \
	    --confcutdir=tests/python/install --wheels=$(BUILD)/dist $(OTHER_PYTHONS:%=--python=%/bin/python)

$(BUILD)/python-%/ready:
	$(if $(CONDA),,$(error install micromamba to fetch Python $*))
	rm -rf $(@D)
	$(CONDA_CREATE) python=$*
	touch $@

test-torch: library bytecode $(TORCH)/ready test-torch-machines test-torch-oldest
	$(WITH_PACKAGE) $(TORCH)/bin/pytest tests/torch --ignore=tests/torch/test_machines.py

# Its machines are network namespaces, which a user namespace lets anybody make.
test-torch-machines: library bytecode $(TORCH)/ready
	@$(call need,ip,iproute2)
	$(WITH_PACKAGE) unshare --map-root-user $(TORCH)/bin/pytest tests/torch/test_machines.py

test-torch-oldest: library $(OLDEST_TORCH)/ready
	$(WITH_PACKAGE) $(OLDEST_TORCH)/bin/pytest $(addprefix tests/torch/test_,process_group.py schedulers.py versions.py)

# DGL's client picks its port by listening on every interface, so the tests get a network with only loopback.
test-dgl: library $(DGL)/ready
	@$(call need,ip,iproute2)
	$(WITH_PACKAGE) unshare --map-root-user --net sh -c \
	    'ip link set lo up && exec $(DGL)/bin/python -m pytest -o "pythonpath=tests/python tests/bench tests/manual" tests/dgl'

test-paddle: library bytecode $(PADDLE)/ready
	@$(call need,ip,iproute2)
	$(WITH_PACKAGE) unshare --map-root-user --net sh -c \
	    'ip link set lo up && exec $(PADDLE)/bin/python -m pytest -o "pythonpath=tests/python tests/manual" tests/paddle'

asan:
	cmake -S . -B $(BUILD)/asan -DRANKCALL_ASAN=ON
	$(call build,$(BUILD)/asan,all)

test-asan: asan
	cd $(BUILD)/asan && $(CTEST) --label-exclude slow

test-aarch64-quick: ONLY := --label-exclude slow
test-aarch64-slow: ONLY := --label-regex slow
test-aarch64: ONLY :=

test-aarch64 test-aarch64-quick test-aarch64-slow: aarch64
	@$(call need,qemu-aarch64,qemu-user)
	cd $(BUILD)/aarch64 && $(CTEST) --label-regex 'parity|packaging|guest' $(ONLY)

test-portable: portable
	@test $(ARCH) = $$(uname -m) || $(call need,qemu-$(ARCH),qemu-user)
	cmake -S tests/packaging/portable -B $(PORTABLE)-build/test $(PORTABLE_TOOLCHAIN) \
	    -DCMAKE_PREFIX_PATH="$(abspath $(PORTABLE))"
	$(call build,$(PORTABLE)-build/test,all)
	cd $(PORTABLE)-build/test && $(CTEST)

# ---- Benchmarks ----

bench: bench-engine bench-controller bench-tls bench-python bench-dgl bench-rpc bench-ps bench-snapshot bench-recovery bench-scale

bench-python: library $(TORCH)/ready
	@$(WITH_PACKAGE) $(TORCH)/bin/python tests/bench/python_call.py

bench-dgl: library $(DGL)/ready bench-dgl-c
	@$(WITH_PACKAGE) $(DGL)/bin/python tests/bench/dgl_messages.py
	@cd tests/bench && $(WITH_PACKAGE) DGLBACKEND=pytorch unshare --map-root-user $(abspath $(DGL))/bin/python -m distdgl $(ROUNDS)

COMPARE := $(PYTHON) -B tests/bench/compare.py
RPC_BENCH = $(abspath $(BUILD))/bin/rpc_bench
BUILD_RPC_BENCH = go build -C tests/bench/rpc -buildvcs=false -o $(RPC_BENCH)
RPC_CASES = --case $(1)/round-trip "call 64 1" --case $(1)/64-in-flight "call 64 64" --case $(1)/1MiB "call 1048576 1"

bench-rpc:
	@$(BUILD_RPC_BENCH)
	@$(COMPARE) --rounds 3 --ours "$(RPC_BENCH) rankcall" --theirs "$(RPC_BENCH) socket" --baseline socket \
	    $(call RPC_CASES,rpc-floor) --case bus/barrier-1024 "barrier 1024"
	@$(COMPARE) --rounds 9 --ours "$(RPC_BENCH) rankcall" --theirs "$(RPC_BENCH) grpc" --baseline grpc-go \
	    $(call RPC_CASES,rpc) --case bus/round-trip bus

bench-ps: library $(PADDLE)/ready
	@cd tests/bench/ps && go run . $(abspath $(BUILD))/bin/rankcall $(abspath $(PADDLE))/bin/python

bench-snapshot: library
	@go run ./tests/bench/snapshot $(BUILD)/bin/rankcall

# torchrun and torchft listen on every interface, so the jobs get a network with only loopback.
bench-recovery: library bytecode $(TORCHFT)/ready
	@$(call need,ip,iproute2)
	@cd tests/bench && $(WITH_PACKAGE) unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh \
	    $(abspath $(TORCH))/bin/python -m recovery --torchft $(abspath $(TORCHFT)) $(ROUNDS:%=--rounds %) $(CASES)

# CASES="engine dgl" runs only those whose names begin so.
bench-scale: $(ALL_CONFIGURED)
	@$(call build,$(BUILD),rankcall_command engine_bench controller_bench dgl_bench)
	@$(BUILD_RPC_BENCH)
	@go build -buildvcs=false -o $(BUILD)/bin/ps_bench ./tests/bench/ps
	@$(WITH_PACKAGE) $(PYTHON) -B tests/bench/scale.py $(BUILD)/bin $(CASES)

bench-%: $(ALL_CONFIGURED)
	@$(call build,$(BUILD),$@)

# ---- Lint ----

lint: lint-sources lint-build

lint-sources: $(TOOLS)/ready $(TOOLS)/bin/staticcheck $(BIOME)/ready
	@unformatted=$$(gofmt -l capi engine tests); test -z "$$unformatted" || { echo "gofmt: $$unformatted"; exit 1; }
	go vet -tags partition,planted ./...
	$(TOOLS)/bin/staticcheck -tags partition,planted ./...
	cd tests/bench/rpc && go vet && $(abspath $(TOOLS))/bin/staticcheck
	@$(TOOLS)/bin/clang-format --dry-run --Werror $(call sources,c h cpp hpp)
	cd engine/control/internal/page && $(abspath $(BIOME))/bin/biome ci .
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/ruff format --check
	$(TOOLS)/bin/mypy

LINT_BUILD := $(BUILD)/lint

lint-build:
	cmake -S . -B $(LINT_BUILD) -DRANKCALL_TESTS=ON -DRANKCALL_WERROR=ON
	$(call build,$(LINT_BUILD),all)

format: $(TOOLS)/ready $(BIOME)/ready
	gofmt -w capi engine tests
	@$(TOOLS)/bin/clang-format -i $(call sources,c h cpp hpp)
	cd engine/control/internal/page && $(abspath $(BIOME))/bin/biome format --write .
	$(TOOLS)/bin/ruff format

# The generated code is checked in, so only a change of a .proto file needs this.
proto:
	@$(call need,protoc,protobuf-compiler)
	go build -o $(TOOLS)/bin/protoc-gen-go google.golang.org/protobuf/cmd/protoc-gen-go
	protoc --plugin=$(TOOLS)/bin/protoc-gen-go --go_out=. --go_opt=paths=source_relative engine/internal/pb/*.proto

$(TOOLS)/bin/staticcheck:
	GOBIN=$(abspath $(@D)) go install honnef.co/go/tools/cmd/staticcheck@v0.8.2

# ---- Environments ----

$(TOOLS)/ready $(PYTEST)/ready $(TORCH)/ready $(PADDLE)/ready: $(BUILD)/%/ready: .ci/requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(TORCH)/ready $(PADDLE)/ready: .ci/requirements/pytest.txt

$(TORCHFT)/ready: .ci/requirements/torchft.txt | $(TORCH)/ready
	rm -rf $(@D)
	$(TORCH)/bin/pip install --quiet --disable-pip-version-check --no-deps --target $(@D) --requirement $<
	touch $@

$(BIOME)/ready $(DGL)/ready $(OLDEST_TORCH)/ready: $(BUILD)/%/ready: .ci/requirements/%-conda.txt
	$(if $(CONDA),,$(error install micromamba to fetch $*))
	rm -rf $(@D)
	$(CONDA_CREATE) --file $<
	touch $@

clean:
	rm -rf $(BUILD)
