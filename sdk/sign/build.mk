# sgx_sign, and a key for the examples and the tests.

SGX_SIGN := $(SDK)/bin/x64/sgx_sign
TEST_SIGNING_KEY := $(BUILD)/test-signing-key.pem

SDK_FILES += $(SGX_SIGN)
ALL += $(SGX_SIGN)

$(SGX_SIGN): $(shell find $(foreach crate,abi sdk/image sdk/sign sdk/text,$(crate)/src $(crate)/Cargo.toml) -type f)
	@cargo build --quiet --release --package motte-sign
	@install -D $(CARGO_TARGET_DIR)/release/sgx_sign $@

$(TEST_SIGNING_KEY):
	@mkdir -p $(@D)
	@openssl genrsa -3 -out $@ 3072

.PHONY: sign
sign: $(SGX_SIGN)

# `make fuzz-configuration` and `make fuzz-elf`; sdk/edger8r/build.mk sets FUZZ_SECONDS.
SIGN_FUZZ_FLAGS := --cfg fuzzing -Cpasses=sancov-module -Coverflow-checks \
	$(patsubst %,-Cllvm-args=-sanitizer-coverage-%,level=4 inline-8bit-counters pc-table trace-compares)

.PHONY: fuzz-configuration fuzz-elf
fuzz-configuration fuzz-elf: fuzz-%:
	@install -D -m 644 -t $(BUILD)/fuzz/$*/corpus sdk/sign/tests/data/*
	@RUSTFLAGS='$(SIGN_FUZZ_FLAGS)' cargo run --quiet --release --target x86_64-unknown-linux-gnu \
		--target-dir $(BUILD)/fuzz/sign --manifest-path sdk/sign/fuzz/Cargo.toml --bin $* -- \
		$(BUILD)/fuzz/$*/corpus -timeout=5 -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(BUILD)/fuzz/$*/
