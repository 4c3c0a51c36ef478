STOCK_INTERFACE := $(BUILD)/system-tests/stock-interface
SYSTEM_TEST_FILES += $(STOCK_INTERFACE)

$(STOCK_INTERFACE): $(shell find abi/src sdk/image tests/bare-enclave tests/stock-interface -type f)
	@cargo build --quiet --release --package motte-stock-interface
	@install -D $(CARGO_TARGET_DIR)/release/stock-interface $@
