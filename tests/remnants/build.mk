SYSTEM_TEST_FILES += $(BUILD)/system-tests/remnants

$(BUILD)/system-tests/remnants: FORCE
	@cargo build --quiet --release --package motte-remnants
	@install -D --compare $(CARGO_TARGET_DIR)/release/remnants $@
