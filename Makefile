# Given Linux, Docker and Rust, each of these sets up whatever else it needs.

.PHONY: demo demo-down test test-all sweep bench lint lint-library setup

SCRIPTS = $(shell git ls-files '*.sh' && git grep -lE '^\#!/(usr/)?bin/(env )?(ba)?sh' -- ':!*.rs' ':!*.md' ':!*.sh' ':!*.yaml' ':!templates')
# How many lab tests run at once.
LABS ?= 1
IN_LAB = cargo test --locked --test cluster -- --ignored
CLUSTER = $(IN_LAB) --test-threads $(LABS)
# The VM needs both cores, and an install replaces the binary that the other tests run.
ALONE = install:: vm::

demo: setup
	cargo build --locked
	tests/demo/run target/debug/boot

demo-down:
	LAB_NAME=demo tests/lab/lab down

test: lint
	cargo test --locked
	tests/lab/lab build
	tests/ssh/run
	$(CLUSTER) --skip slow:: --skip crash::

test-all: test
	tests/guards/run
	$(IN_LAB) --test-threads 1 $(ALONE)
	SWEEP_ROUNDS=3 $(CLUSTER) slow:: $(ALONE:%=--skip %) $(if $(LAB_CRIO),,--skip crio::) $(if $(LAB_CALICO),,--skip calico::)
	$(CLUSTER) crash::long::

sweep: setup
	SWEEP_ROUNDS=4 $(CLUSTER) --nocapture crash::

bench: setup
	cargo build --locked --release
	BOOT=$(CURDIR)/target/release/boot tests/bench/run $(ROWS)

lint: setup
	cargo fmt --check
	shellcheck $(SCRIPTS)
	linters=$$(tests/lab/lab part linters) && "$$linters/bin/actionlint" .github/workflows/*.yml docs/ci/*.yml && \
		"$$linters/bin/cargo-deny" --locked check licenses bans sources
	cargo check --locked
	cargo clippy --locked --all-targets -- -D warnings
	$(MAKE) lint-library

lint-library: setup
	tests/released/library

setup:
	@tests/setup
