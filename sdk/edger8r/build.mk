# sgx_edger8r. Other folders' rules name it as a prerequisite by its path in $(SDK).
EDGER8R := $(SDK)/bin/x64/sgx_edger8r

SDK_FILES += $(EDGER8R)
ALL += $(EDGER8R)

$(EDGER8R): sdk/edger8r/Cargo.toml $(shell find sdk/edger8r/src sdk/text/src -name '*.rs')
	@cargo build --quiet --release -p motte-edger8r
	@install -D $(CARGO_TARGET_DIR)/release/sgx_edger8r $@

.PHONY: edger8r
edger8r: $(EDGER8R)

# libFuzzer needs only coverage counters, which the stable compiler can add.
EDL_FUZZ := $(BUILD)/fuzz/edl
FUZZ_SECONDS ?= 60

.PHONY: fuzz-edl
fuzz-edl:
	@install -D -m 644 -t $(EDL_FUZZ)/corpus sdk/include/*.edl
	@sed '/^#/d; /^ *from /d; s/ROWS\|COLUMNS/2/g' tests/programs/edl/edl.edl >$(EDL_FUZZ)/corpus/all.edl
	@RUSTFLAGS='--cfg fuzzing -Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)' \
		cargo run --quiet --locked --release --target x86_64-unknown-linux-gnu --target-dir $(EDL_FUZZ)/cargo \
		--manifest-path sdk/edger8r/fuzz/Cargo.toml -- $(EDL_FUZZ)/corpus -timeout=5 \
		-max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(EDL_FUZZ)/
