# The agent, which `motte build` adds to an image whose manifest has [tls] or [key_service].

AGENT := $(BUILD)/lib/motte/motte-agent
ALL += $(AGENT)
.PHONY: agent
agent: $(AGENT)

# It is part of the application's measurement, so no folder's name may be in it. It is static, since an
# image need not have a C library.
AGENT_FLAGS := $(REMAP_FLAGS) -Ctarget-feature=+crt-static

$(AGENT): FORCE
	@CARGO_ENCODED_RUSTFLAGS=$(call encoded_flags,$(AGENT_FLAGS))-Cstrip=symbols \
		CFLAGS=-ffile-prefix-map=$(or $(CARGO_HOME),$(HOME)/.cargo)=/cargo \
		cargo build --quiet --locked --package motte-agent --profile agent --target $(VECTOR_TARGET)
	@install -D --compare $(CARGO_TARGET_DIR)/$(VECTOR_TARGET)/agent/motte-agent $@

ATTESTATION_PROBE := $(BUILD)/system-tests/attestation-files
SYSTEM_TEST_FILES += $(ATTESTATION_PROBE)
HOST_TESTS += simulate-attestation-files
.PHONY: simulate-attestation-files test-run-attestation

$(ATTESTATION_PROBE): libos/agent/tests/device.c tests/linux-programs/check.h
	@mkdir -p $(@D)
	@$(CC) -static $(LINUX_PROGRAM_FLAGS) -Itests/linux-programs -o $@ $<

simulate-attestation-files: $(ATTESTATION_PROBE)
	@cargo run --quiet --package libos-simulator -- -- $<

# With the parts that wait for a lease, or for the key service.
test-run-attestation: system-test-files
	@tests/system/run.sh --timeout 1800 --cpus 2 --epc 256M -- run-attestation run-pins
