# A thin front for the CMake presets. docs/building.md describes the targets.
SHELL := bash
PREFIX ?= /usr/local
export PATH := $(CURDIR)/.toolchain/build/bin:$(PATH)

# $(call build,PRESET,DIRECTORY,TARGETS)
build = cmake --preset $(1) --log-level=WARNING >/dev/null && cmake --build $(2) --target $(3)
CTEST := ctest --output-on-failure --no-tests=error --timeout 900 --test-dir

.PHONY: all demo test test-full lint format bench dist install clean toolchain lint-toolchain
# The targets share build folders, and Ninja uses every core already.
.NOTPARALLEL:

all: toolchain
	$(call build,release,build,all)

demo: all
	examples/demo.sh

test: toolchain
	$(call build,release,build,all tests)
	$(CTEST) build
	python -m pytest -m 'not slow'

test-full: test
	python -m pytest -m slow
	$(call build,sanitize,build-sanitize,all tests)
	$(CTEST) build-sanitize
	KILN_BUILD=build-sanitize python -m pytest -m 'not slow'

lint: toolchain lint-toolchain
	tools/lint.sh

format: lint-toolchain
	tools/lint.sh --format

bench: toolchain
	$(call build,release,build,kilnd kiln-bench)
	build/bin/kiln-bench $(BENCH_FLAGS)

dist: all
	cpack --config build/CPackConfig.cmake -B dist
	rm -rf dist/_CPack_Packages

install: all
	cmake --install build --strip --prefix "$(PREFIX)"

clean:
	rm -rf build build-lint build-sanitize demo-output dist

toolchain:
	@tools/toolchain.sh build environment.yml
	@tools/toolchain.sh lavapipe tools/environment-lavapipe.yml

lint-toolchain:
	@tools/toolchain.sh lint tools/environment-lint.yml
