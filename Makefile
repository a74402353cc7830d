# Every target installs what it needs: Debian packages with apt-get, Python packages into .venv.
#
#   make build        the Python package and the fusile command, in .venv
#   make wheel        a self-contained wheel, in dist/
#   make demo         embeds a few sentences with all-MiniLM-L6-v2
#   make test         the C++ and Python tests, and then test-torch and test-package
#   make test-torch   the torch.compile back end (installs PyTorch, which is 5 GB with its CUDA libraries)
#   make sweep-torch  that back end against eager PyTorch, on all its operator samples; takes ARGS="--device cuda"
#   make test-package the wheel, the CMake package and the examples in the manual
#   make test-models  real models against ONNX Runtime (installs PyTorch; needs the network)
#   make sanitize     the C++ tests under ASan and UBSan, and under TSan
#   make fuzz         ten minutes of libFuzzer on the model and array readers, under ASan and UBSan
#   make lint         clang-format, clang-tidy, ruff, mypy, and the order of the layers
#   make bench        Fusile against its peers (installs PyTorch); takes ARGS="bert_b1 --peers onnxruntime"

PYTHON ?= python3
BIN := .venv/bin
DONE := .venv/done
BUILD := build/release
BUILD_SETTINGS := -C build-dir=$(BUILD) -C cmake.define.FUSILE_BUILD_TESTS=ON
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

BUILD_PACKAGES := ca-certificates ccache cmake g++ libcli11-dev libfmt-dev libgtest-dev libprotozero-dev libxxhash-dev \
  libzip-dev libzstd-dev llvm-19-dev mold ninja-build nlohmann-json3-dev python3-dev python3-venv zlib1g-dev
TEST_PACKAGES := chromium-headless-shell libvulkan1 mesa-vulkan-drivers
FUZZ_PACKAGES := clang-19 libclang-rt-19-dev
LINT_PACKAGES := clang-format-19 clang-tidy-22

# These run a second time, with no more than WebGPU promises.
UNDER_DEFAULT_LIMITS := tests/python/backend/webgpu/test_webgpu.py tests/python/fusion/test_random_graphs.py tests/models/test_minilm.py

# Folders are listed too, so that removing a file counts as a change.
SOURCES := CMakeLists.txt $(shell find cli cmake include python src -name __pycache__ -prune -o -print)
CXX_FILES = $(shell find bench cli examples include python src tests -name '*.cpp' -o -name '*.h' -o -name '*.cuh')

.PHONY: build wheel demo test test-torch sweep-torch test-package test-models sanitize fuzz lint bench build-packages
# Two installers must not run at once. Ninja and the linter use every core by themselves.
.NOTPARALLEL:
# Or make would try to build the folder src/frontend/onnx/operators from operators.cpp.
.SUFFIXES:
.PRECIOUS: $(DONE)/group-%

build: $(DONE)/fusile

wheel: build $(DONE)/group-wheel
	@rm -rf dist build/wheel
	@CXX=$${CXX:-c++} $(PIP) wheel --no-build-isolation --no-deps . -w build/wheel $(BUILD_SETTINGS)
	@PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair build/wheel/*.whl -w dist

demo: build $(DONE)/group-demo
	@$(BIN)/python -m examples.demo

test: build $(DONE)/group-test
	@scripts/install-debian-packages $(TEST_PACKAGES)
	cmake --build $(BUILD)
	CUDA_HOME=$${CUDA_HOME:-$$(echo $(CURDIR)/.venv/lib/python*/site-packages/nvidia/cu13)} \
	  ctest --test-dir $(BUILD) --parallel $$(nproc) --output-on-failure --no-tests=error
	$(PYTEST)
	FUSILE_WEBGPU_LIMITS=default $(PYTEST) -k webgpu $(UNDER_DEFAULT_LIMITS)
	@$(MAKE) --no-print-directory test-torch test-package

# In a process of their own, so that the other tests show Fusile working without PyTorch's libraries.
# Those also bring NVIDIA's and DLPack's headers.
test-torch: build $(DONE)/group-torch
	$(PYTEST) tests/torch_backend tests/headers

sweep-torch: build $(DONE)/group-torch
	PYTHONPATH=tests/helpers $(BIN)/python tests/torch_backend/sweep.py --jobs $$(nproc) $(ARGS)

test-package: wheel $(DONE)/group-torch
	$(PYTEST) tests/package

test-models: build $(DONE)/group-models
	$(BIN)/python -m pytest tests/models
	$(BIN)/python -m bench.models $(ARGS)

# TSan cannot run under the wide address randomisation of recent kernels.
sanitize: build-packages
	set -e; for sanitizers in address,undefined thread; do \
	  folder=build/$${sanitizers%,*}; \
	  cmake -S . -B $$folder -G Ninja -DFUSILE_BUILD_TESTS=ON -DFUSILE_SANITIZE=$$sanitizers; \
	  cmake --build $$folder --target fusile_tests train_convnet; \
	  setarch -R ctest --test-dir $$folder --parallel $$(nproc) --output-on-failure --no-tests=error; \
	done

fuzz: $(DONE)/group-test
	@scripts/install-debian-packages $(FUZZ_PACKAGES)
	CC=clang-19 CXX=clang++-19 cmake -S . -B build/fuzz -G Ninja -DFUSILE_BUILD_FUZZER=ON
	cmake --build build/fuzz --target files_fuzzer
	$(BIN)/python tests/fuzz/seed_corpus.py build/fuzz/corpus
	cd build/fuzz && tests/fuzz/files_fuzzer -max_total_time=600 -timeout=10 -max_len=4096 $(ARGS) corpus

lint: build $(DONE)/group-lint
	@scripts/install-debian-packages $(LINT_PACKAGES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python scripts/layers.py
	@echo clang-format-19; clang-format-19 --dry-run --Werror $(CXX_FILES)
	@echo clang-tidy-22; $(BIN)/python scripts/tidy.py $(BUILD) $(filter %.cpp,$(CXX_FILES))

bench: build $(DONE)/group-bench
	@$(BIN)/python -m bench $(ARGS)

build-packages:
	@scripts/install-debian-packages $(BUILD_PACKAGES)

$(DONE)/venv: | build-packages
	@echo "Creating .venv"
	@$(PYTHON) -m venv .venv
	@$(PIP) install 'pip>=25.1'
	@mkdir -p $(DONE) && touch $@

$(DONE)/group-%: pyproject.toml $(DONE)/venv
	@echo "Installing the Python packages of pyproject.toml's group \"$*\" into .venv"
	@$(PIP) install --no-compile --group $*
	@touch $@

# The wheel is built in a folder that stays, so that the C++ tests and the next build reuse its objects.
# ccache goes by the compiler's name: with c++, it also shares objects with a plain CMake build.
$(DONE)/fusile: $(SOURCES) $(DONE)/group-build $(BUILD)/build.ninja | build-packages
	@echo "Building Fusile in $(BUILD); the first time takes some minutes"
	@CXX=$${CXX:-c++} $(PIP) install --no-build-isolation --no-deps --force-reinstall . $(BUILD_SETTINGS)
	@echo "Installed the package into .venv, and the command as $(BIN)/fusile"
	@touch $@

# Has no recipe: it only makes a removed build folder count as a change.
$(BUILD)/build.ninja:
