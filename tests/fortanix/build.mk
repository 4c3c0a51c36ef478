# A program for Fortanix's target, and Fortanix's own runner for it.

FORTANIX_VERSION := 0.6.4
FORTANIX_TARGET := x86_64-fortanix-unknown-sgx
FORTANIX_TOOLS := $(DEPS)/fortanix-$(FORTANIX_VERSION)
FORTANIX_SYSROOT := $(DEPS)/fortanix-sysroot
FORTANIX_TEST := $(BUILD)/system-tests/fortanix
FORTANIX_FLAGS = --edition 2024 --target $(FORTANIX_TARGET) "$$(cat $(FORTANIX_SYSROOT)/flag)" -Cpanic=abort

SYSTEM_TEST_FILES += $(FORTANIX_TEST)/primes.sgxs $(FORTANIX_TEST)/ftxsgx-runner
LINTS += lint-fortanix

# Without optimisation, checks or unwinding, which would take longer to build than the test to run.
$(FORTANIX_TOOLS)/bin/ftxsgx-runner $(FORTANIX_TOOLS)/bin/ftxsgx-elf2sgxs &:
	@echo "Building Fortanix's tools"
	@CARGO_TARGET_DIR=$(FORTANIX_TOOLS)/work CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false \
		CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=false CARGO_PROFILE_DEV_PANIC=abort PATH="$(FORTANIX_TOOLS)/bin:$$PATH" \
		cargo install --quiet --locked --debug --force --root $(FORTANIX_TOOLS) \
		--bin ftxsgx-runner --bin ftxsgx-elf2sgxs fortanix-sgx-tools@$(FORTANIX_VERSION)
	@rm -rf $(FORTANIX_TOOLS)/work

$(FORTANIX_SYSROOT)/flag: scripts/rust-sysroot.sh
	@$< $(FORTANIX_TARGET) $(FORTANIX_SYSROOT)

$(FORTANIX_TEST)/ftxsgx-runner: $(FORTANIX_TOOLS)/bin/ftxsgx-runner
	@install -D -s $< $@

# The target exports every symbol, which would make the enclave four times as large.
$(FORTANIX_TEST)/primes.sgxs: tests/fortanix/primes.rs $(FORTANIX_SYSROOT)/flag $(FORTANIX_TOOLS)/bin/ftxsgx-elf2sgxs
	@mkdir -p $(@D) $(BUILD)/fortanix
	@rustc $(FORTANIX_FLAGS) -Clink-arg=--no-export-dynamic -o $(BUILD)/fortanix/primes $<
	@$(lastword $^) --threads 8 --heap-size 0x40000 --stack-size 0x10000 --output $@ $(BUILD)/fortanix/primes

.PHONY: lint-fortanix
lint-fortanix: $(FORTANIX_SYSROOT)/flag
	@rustfmt --check --edition 2024 tests/fortanix/primes.rs
	@clippy-driver $(FORTANIX_FLAGS) -Dwarnings --emit metadata --out-dir $(BUILD)/fortanix tests/fortanix/primes.rs
