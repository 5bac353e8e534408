# Each target does its own set-up on Debian or Ubuntu, and is quick the second time.
#
#   make demo       run two models from the Hugging Face hub
#   make test       linters, type checker and tests, with a sample of the slow ones; SEED repeats one
#   make test-all   the same with every slow test, and Arm, the sanitizers and the wheel
#   make test-arm   the C++ tests, cross-built for aarch64 and emulated; PERCENT of their seeds
#   make simulate-arm  the NEON kernels' inner loops, in llvm-mca's models of Arm cores
#   make fuzz       each of FUZZERS for MINUTES, under the sanitizers
#   make bench      compare with other runtimes; ARGS go to `python -m bench`
#   make gpu        the GPU tests and the GPU benchmark, on a machine with an NVIDIA GPU
#   make wheel      a self-contained wheel and a source distribution, in dist/
#   make deps       the system packages alone
#   make test-races eight contexts on one model, under ThreadSanitizer

PYTHON ?= python3
BUILD := build/release
FUZZ := build/fuzz
FUZZERS := onnx tflite package gguf safetensors tokenizer npy csv
MINUTES := 15
SEED := $(shell test -e .git && git rev-parse HEAD | cut -c1-8)
VENV := $(CURDIR)/.venv
JOBS ?= $(shell env -u OMP_NUM_THREADS nproc)

PACKAGES := g++ ccache cmake ninja-build pkg-config ca-certificates python3-dev python3-venv \
  libcli11-dev libflatbuffers-dev libfmt-dev libgtest-dev libhwy-dev libpcre2-dev libprotozero-dev \
  libre2-dev libutf8proc-dev libzip-dev nlohmann-json3-dev opencl-c-headers \
  libjpeg-dev libmpg123-dev libsndfile1-dev libsoxr-dev libstb-dev libtiff-dev libwebp-dev zlib1g-dev \
  iproute2 ocl-icd-libopencl1 oclgrind pocl-opencl-icd
FUZZ_PACKAGES := clang-16 libclang-rt-16-dev
ARM_PACKAGES := g++-aarch64-linux-gnu googletest qemu-user
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -q
# The instruction sets that this processor has kernels for.
ISAS := $(shell grep -m1 ^flags /proc/cpuinfo | grep -owE 'sse4_2|avx2|avx_vnni|avx512f|amx_int8' | sed 's/_v/v/; s/_.*//; s/f$$//')

export RABBET_TEST_SEED := $(SEED)
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export PATH := $(VENV)/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/$(BUILD)/python
# Another clone, and the wheel's build, then find their objects in the cache.
export CXX := $(if $(filter default,$(origin CXX)),c++,$(CXX))
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CCACHE_BASEDIR := $(CURDIR)
# A miss then costs no preprocessing, and a precompiled header is hashed once.
export CCACHE_DEPEND := 1
export CCACHE_INODECACHE := 1
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime

# An idle worker takes tests from a busy one, since the slow tests lie side by side.
PYTEST = $(VENV)/bin/pytest -n $(JOBS) --dist worksteal -ra

.DEFAULT_GOAL := build
.PHONY: configure build build-tests build-fuzzers fuzz deps demo lint test-cpp configure-arm test-arm simulate-arm test test-all bench gpu wheel
.NOTPARALLEL:

configure: $(VENV)/build.installed
	@test -f $(BUILD)/build.ninja || cmake -S . -B $(BUILD) -G Ninja \
	  -DRABBET_TESTS=ON -DRABBET_PYTHON=ON -DPython_EXECUTABLE=$(VENV)/bin/python

build: configure
	cmake --build $(BUILD) -j $(JOBS) --target rabbet_command rabbet_python

install = test "$$(dpkg-query -Wf '$${db:Status-Status}\n' $(1) 2>/dev/null | grep -cx installed)" \
  -ge $(words $(1)) || { $(APT) update && $(APT) install -y --no-install-recommends $(1); }

deps:
	@$(call install,$(PACKAGES))

$(VENV)/bin/pip: | deps
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: tools/requirements/%.txt | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --no-compile -r $<
	@touch $@

$(VENV)/bench.installed: bench/requirements.txt | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet -r $<
	$(VENV)/bin/pip install --quiet --no-deps openvino
	@touch $@

$(VENV)/packages.installed: tools/requirements/packages.txt | $(VENV)/bin/pip
	rm -rf $(VENV)/packages
	$(VENV)/bin/pip install --quiet --no-compile --no-deps --target $(VENV)/packages -r $<
	@touch $@

# From source, since a wheel is not built for this processor.
$(VENV)/llama.installed: | $(VENV)/bin/pip
	CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" \
	  $(VENV)/bin/pip install --quiet --no-binary llama-cpp-python llama-cpp-python
	@touch $@

demo: QUESTION := What is the capital of France?
demo: build $(VENV)/examples.installed
	@$(VENV)/bin/python examples/embed.py
	@printf '\n%s\n\n' '$(QUESTION)'
	@echo '$(QUESTION)' | $(VENV)/bin/python -m rabbet chat HuggingFaceTB/SmolLM2-135M-Instruct --max-tokens 128

build-tests: configure
	cmake --build $(BUILD) -j $(JOBS)

build-fuzzers: deps
	@$(call install,$(FUZZ_PACKAGES))
	@test -f $(FUZZ)/build.ninja || CC=clang-16 CXX=clang++-16 cmake -S . -B $(FUZZ) -G Ninja \
	  -DCMAKE_BUILD_TYPE=None -DRABBET_SANITIZE=address,undefined,fuzzer-no-link -DRABBET_TESTS=ON \
	  -DRABBET_GPU=OFF -DRABBET_ISAS=$(if $(ISAS),avx2,neon)
	cmake --build $(FUZZ) -j $(JOBS) --target fuzzers $(if $(SAMPLE),rabbet_tests)

fuzz: build build-fuzzers $(VENV)/test.installed
	test -d $(FUZZ)/corpus || $(VENV)/bin/python tests/fuzz/seeds.py $(FUZZ)/corpus
	for name in $(FUZZERS); do mkdir -p $(FUZZ)/corpus/$$name; \
	  $(FUZZ)/fuzz_$$name $(FUZZ)/corpus/$$name tests/fuzz/cases/$$name \
	  -max_total_time=$$((60 * $(MINUTES))) -max_len=16384 -entropic=0 -timeout=60 -malloc_limit_mb=256 \
	  -artifact_prefix=$(FUZZ)/found- || exit; done

# Runs a share of GoogleTest's tests in each job.
SHARDS = seq 0 $$(($(JOBS) - 1)) | xargs -P0 -I% env GTEST_TOTAL_SHARDS=$(JOBS) GTEST_SHARD_INDEX=%

# The tests of whole plans take most of the time. But for `make test-all` they run only on the best
# instruction set, and on a sample of the real models.
PLAN_JOBS := 'GTEST_FILTER=Series.*' 'GTEST_FILTER=ModelPlans.* RABBET_TEST_PERCENT=25'
EACH_SET = GTEST_FILTER=$(if $(SAMPLE),*,-Series.*:ModelPlans.*) GTEST_TOTAL_SHARDS=$(JOBS)
test-cpp: build-tests
	{ $(if $(SAMPLE),,printf '%s\n' $(PLAN_JOBS);) for isa in $(or $(ISAS),''); do \
	  seq -f "$(EACH_SET) RABBET_CPU_ISA=$$isa GTEST_SHARD_INDEX=%g" 0 $$(($(JOBS) - 1)); done; } \
	  | xargs -P$(JOBS) -I% sh -c '% $(BUILD)/tests/cpp/rabbet_tests --gtest_brief=1'

# A Cortex-A53 has no dot products, a Cortex-A76 has, and `max` has i8mm and BF16 too. Only the
# kernels for bytes, blocks and bfloat16 tell them apart.
# Left out: the test that reads model files, and the one that makes thousands of plans.
ARM_TESTS = $(SHARDS) RABBET_TEST_PERCENT=$(PERCENT) \
  qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu $(1) \
  build/arm/tests/cpp/rabbet_tests --gtest_brief=1 --gtest_filter=$(2)
PERCENT ?= 100
configure-arm: deps
	@$(call install,$(ARM_PACKAGES))
	@test -f build/arm/build.ninja || cmake -S . -B build/arm -G Ninja --toolchain cmake/aarch64.cmake \
	  -DCMAKE_BUILD_TYPE=Emulated -DRABBET_TESTS=ON -DRABBET_googletest_SOURCES=/usr/src/googletest \
	  -DRABBET_ONNX=OFF -DRABBET_TFLITE=OFF -DRABBET_LANGUAGE=OFF -DRABBET_GPU=OFF -DRABBET_COMMAND=OFF

test-arm: configure-arm
	cmake --build build/arm -j $(JOBS) --target rabbet_tests
	$(call ARM_TESTS,cortex-a76,'-ModelPlans.*:Runtime.OldPlansAreDropped')
	$(call ARM_TESTS,cortex-a53,'CpuBytes.*:CpuBlocks.*')
	$(call ARM_TESTS,max,'CpuBytes.*:CpuBlocks.*:CpuBf16.*')

# The kernels have the release's optimization in this build too.
LLVM ?= 22
simulate-arm: configure-arm
	@$(call install,llvm-$(LLVM))
	cmake --build build/arm --target rabbet_neon
	$(PYTHON) tools/simulate_arm.py --mca llvm-mca-$(LLVM) $(ARGS) $$(find build/arm/CMakeFiles/rabbet_neon.dir -name '*.o')

lint: build-tests $(VENV)/test.installed
	git ls-files -co --exclude-standard '*.[ch]' '*.[ch]pp' | xargs clang-format --dry-run --Werror
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/python tools/tidy.py $(BUILD)

test-all: SAMPLE := --all
test-all: export RABBET_DIST := dist
test-all: export RABBET_FUZZERS := $(FUZZ)
# Ubuntu has this browser only as a snap.
test-all: PACKAGES += $(shell grep -qx ID=debian /etc/os-release && echo chromium)
test-all: $(VENV)/test-all.installed $(VENV)/bench.installed $(VENV)/packages.installed
test-all: test-arm build-fuzzers wheel test

test: test-cpp lint $(VENV)/examples.installed
	@$(PYTEST) $(SAMPLE) $(ARGS)

bench: build $(VENV)/bench.installed $(VENV)/llama.installed
	$(VENV)/bin/python -m bench $(ARGS)

gpu: build $(VENV)/test.installed $(VENV)/bench.installed
	$(PYTEST) --all -k 'gpu or cuda or opencl'
	$(VENV)/bin/python -m bench.gpu $(ARGS)
	$(VENV)/bin/python -m bench.gpu_language
	$(VENV)/bin/python -m bench.gpu_training
	$(VENV)/bin/python -m bench.serve --backend cuda --precision f16

wheel: $(VENV)/build.installed
	rm -rf dist build/unrepaired build/repaired
	$(VENV)/bin/pyproject-build --no-isolation --quiet --sdist
	$(VENV)/bin/pyproject-build --no-isolation --quiet --wheel -Cbuild-dir=build/wheel -o build/unrepaired
	$(VENV)/bin/auditwheel repair -w build/repaired build/unrepaired/*.whl
	$(VENV)/bin/python tools/licences.py build/repaired/*.whl dist

.PHONY: test-races
test-all: test-races
test-races: build $(VENV)/test.installed
	@test -f build/races/build.ninja || cmake -S . -B build/races -G Ninja -DCMAKE_BUILD_TYPE=None \
	  -DRABBET_SANITIZE=thread -DRABBET_TESTS=ON -DRABBET_LANGUAGE=OFF -DRABBET_GPU=OFF -DRABBET_COMMAND=OFF \
	  -DRABBET_ISAS=$(if $(ISAS),avx2,neon)
	cmake --build build/races -j $(JOBS) --target rabbet_contexts
	ldd build/races/librabbet.so | grep -q libtsan
	RABBET_PROGRAMS=build/races $(PYTEST) \
	  tests/python/robustness/test_processes.py -k eight_contexts_share_a_model
