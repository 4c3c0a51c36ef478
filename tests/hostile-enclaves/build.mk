HOSTILE_ENCLAVES := $(BUILD)/system-tests/hostile-enclaves
SYSTEM_TEST_FILES += $(HOSTILE_ENCLAVES)

$(HOSTILE_ENCLAVES): $(shell find abi/src x86/src sdk/image tests/bare-enclave tests/hostile-enclaves -type f)
	@cargo build --quiet --release --package motte-hostile-enclaves
	@install -D $(CARGO_TARGET_DIR)/release/hostile-enclaves $@
