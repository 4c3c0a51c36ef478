# make             build/bin/motte and the SDK in build/sgxsdk
# make demo        SQLite in an enclave, on an emulated server
# make test        host tests, then system tests on emulated AMD and Intel servers
# make test-intel  every system test on the emulated Intel server
# make lint        formatting and static checks
# make bench       the benchmarks
# make deb         Debian packages in build/deb; make rpm has those for RPM
#
# docs/testing.md has the others. Each sets up what it needs; SETUP=no leaves that to you.

ifneq ($(words $(CURDIR)),1)
$(error make and the kernel's build system cannot work in a folder whose path has a space)
endif

BUILD := $(CURDIR)/build
DEPS := $(BUILD)/deps
SDK := $(BUILD)/sgxsdk
export CARGO_TARGET_DIR := $(BUILD)/cargo

# Debian's kernels, each unpacked in $(DEPS)/kernels/NAME. Bochs boots the cloud flavours.
# `newest` is the newest in Debian 13's backports when it is fetched; remove its folder for a later one.
# The demo is a new user's first build, and waits only for the kernel that it boots.
ifeq ($(MAKECMDGOALS),demo)
KERNELS := 6.1
else
KERNELS := 6.1 6.12 newest 6.1-cloud 6.12-cloud newest-cloud
endif

# Each folder's build.mk adds its targets to these lists.
ALL :=
SDK_FILES :=
HOST_TESTS :=
SYSTEM_TEST_FILES :=
LINTS :=

# $(call fuzz,FOLDER,TARGET) runs a target of FOLDER/fuzz for FUZZ_SECONDS, on the corpus in
# $(FUZZ)/TARGET. libFuzzer needs only coverage counters, which the stable compiler can add.
FUZZ := $(BUILD)/fuzz
FUZZ_SECONDS ?= 60
FUZZ_FLAGS := --cfg fuzzing -Cpasses=sancov-module -Coverflow-checks \
	$(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
fuzz = mkdir -p $(FUZZ)/$(2) && RUSTFLAGS='$(FUZZ_FLAGS)' cargo run --quiet --locked --release \
	--target x86_64-unknown-linux-gnu --target-dir $(FUZZ)/cargo --manifest-path $(1)/fuzz/Cargo.toml \
	--bin $(2) -- $(FUZZ)/$(2) -timeout=20 -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(FUZZ)/$(2)-

# make would expand the text of `make demo SQL=...` in order to export it.
unexport SQL

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all demo test test-host test-rust lint lint-format lint-rust lint-shell clean FORCE

# make builds an included file first and then starts again, so the folders' rules are only read
# once their tools exist.
ifeq ($(SETUP),no)
TOOLS_READY := yes
else ifneq ($(MAKECMDGOALS),clean)
include $(BUILD)/setup.mk
endif

# The file changes, and make starts again, whenever Rust has moved or a package was installed.
# Unless PATH places Cargo's own folder, cargo looks there first for clippy, and finds rustup.
$(BUILD)/setup.mk: FORCE
	@mkdir -p $(@D)
	@rust=$$(scripts/setup.sh) && \
		printf 'export PATH := %s:$$(PATH):%s/bin\nTOOLS_READY := %s\n' \
			"$$rust" "$${CARGO_HOME:-$$HOME/.cargo}" "$$(stat --format %Y /var/lib/dpkg/status)" >$@.$$$$ && \
		install --compare --mode 644 $@.$$$$ $@ && rm $@.$$$$

ifdef TOOLS_READY
include $(sort $(wildcard */build.mk */*/build.mk))
endif

all: $(SDK_FILES) $(ALL)

demo: all probe

test: test-host system-test-files
	@tests/system/run.sh

test-host: test-rust $(HOST_TESTS)

test-rust: all
	@cargo test --quiet --workspace

lint: lint-format lint-rust lint-shell $(LINTS)

lint-format:
	@cargo fmt --all --check

lint-rust:
	@cargo clippy --quiet --workspace --all-targets -- -D warnings

lint-shell:
	@scripts/lint-shell.sh

.PRECIOUS: $(DEPS)/kernels/%/ready
$(DEPS)/kernels/%/ready:
	@echo "Fetching Debian's kernel $*"
	@scripts/fetch-kernel.sh $* $(@D)

clean:
	rm -rf $(filter-out $(DEPS),$(wildcard $(BUILD)/*))
