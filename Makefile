# A thin front for the CMake presets. docs/building.md describes the targets.
SHELL := bash
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
# Lavapipe holds at most 2 GiB in one array.
TRANSFER_MIB ?= $(if $(wildcard /dev/nvidia0 /dev/dri/renderD*),4096,1024)
export PATH := $(CURDIR)/.toolchain/build/bin:$(PATH)

# $(call build,PRESET,DIRECTORY,TARGETS)
build = cmake --preset $(1) --log-level=WARNING >/dev/null && cmake --build $(2) --target $(3)
CTEST := ctest --output-on-failure --no-tests=error --timeout 900 --test-dir
# The cases of a file share daemons, and a daemon takes a few hundred megabytes.
PYTEST := python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# protobuf and abseil are not instrumented, so ASan's marks on their containers go stale.
SANITIZED := ASAN_OPTIONS=detect_container_overflow=0:allow_user_poisoning=0 \
  LSAN_OPTIONS=suppressions=$(CURDIR)/tests/leaks.supp:print_suppressions=0

.PHONY: all demo test test-full test-tsan fuzz lint format bench bench-cpu soak dist install clean toolchain lint-toolchain deploy-toolchain \
  kubernetes-toolchain bench-toolchain
# The targets share build folders, and Ninja uses every core already.
.NOTPARALLEL:

all: toolchain
	$(call build,release,build,all)

demo: all
	examples/demo.sh

test: toolchain deploy-toolchain
	$(call build,release,build,all tests)
	$(CTEST) build
	$(PYTEST) -m 'not slow'

test-full: test kubernetes-toolchain bench-toolchain
	python -m pytest -m slow
	$(call build,sanitize,build-sanitize,all tests)
	$(SANITIZED) $(CTEST) build-sanitize
	$(SANITIZED) KILN_BUILD=build-sanitize $(PYTEST) -m 'not slow'
	$(MAKE) test-tsan
	$(MAKE) fuzz FUZZ_SECONDS=30

test-tsan: toolchain
	$(call build,tsan,build-tsan,daemon_test device_test runtime_test)
	TSAN_OPTIONS=suppressions=$(CURDIR)/tests/tsan/races.supp \
	  $(CTEST) build-tsan -R '^(daemon|device|runtime)_test$$'

fuzz: toolchain lint-toolchain
	$(call build,fuzz,build-fuzz,all)
	tests/fuzz/run.sh $(FUZZ_SECONDS) source_fuzzer
	tests/fuzz/run.sh $(FUZZ_SECONDS) wire_fuzzer
	tests/fuzz/run.sh $(FUZZ_SECONDS) file_fuzzer
	tests/fuzz/run.sh $(FUZZ_SECONDS) request_fuzzer

lint: toolchain lint-toolchain
	tools/lint.sh

format: lint-toolchain
	tools/lint.sh --format

bench: toolchain
	$(call build,release,build,kilnd kiln-bench)
	$(if $(PEER_PYTHON),$(PEER_PYTHON) bench/peer.py,python bench/table.py) $(BENCH_FLAGS)
	build/bin/kiln-bench --transfers $(TRANSFER_MIB)

bench-cpu: toolchain bench-toolchain
	$(call build,release,build,kilnd)
	CXX=x86_64-conda-linux-gnu-g++ .toolchain/bench/bin/python bench/cpu.py $(BENCH_FLAGS)

soak: toolchain
	$(call build,release,build,kilnd-faulty)
	python bench/soak.py $(SOAK_FLAGS)

dist: all
	cpack --config build/CPackConfig.cmake -B dist
	rm -rf dist/_CPack_Packages

install: all
	cmake --install build --strip --prefix "$(PREFIX)"

clean:
	rm -rf build build-fuzz build-lint build-sanitize build-tsan demo-output dist

toolchain:
	@tools/toolchain.sh build environment.yml
	@tools/toolchain.sh lavapipe tools/environment-lavapipe.yml

lint-toolchain:
	@tools/toolchain.sh lint tools/environment-lint.yml

deploy-toolchain:
	@tools/toolchain.sh deploy tools/environment-deploy.yml

kubernetes-toolchain:
	@tools/toolchain.sh kubernetes tools/environment-kubernetes.yml

bench-toolchain:
	@tools/toolchain.sh bench tools/environment-bench.yml
