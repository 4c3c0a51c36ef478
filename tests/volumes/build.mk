# What the case run-volumes needs. It also runs on the simulator, which alone checks heap reservations.

VOLUME_TESTS := $(BUILD)/system-tests/volumes
VOLUME_TEST_FILES := $(VOLUME_TESTS)/exercise $(VOLUME_TESTS)/other-key.pem
SYSTEM_TEST_FILES += $(VOLUME_TEST_FILES)
HOST_TESTS += test-volumes
.PHONY: test-volumes measure-volumes

$(VOLUME_TESTS)/%: tests/volumes/%.c tests/linux-programs/check.h
	@mkdir -p $(@D)
	@$(CC) -static $(LINUX_PROGRAM_FLAGS) -o $@ $<

$(VOLUME_TESTS)/other-key.pem:
	@mkdir -p $(@D)
	@openssl genrsa -3 -out $@ 3072 2>/dev/null

test-volumes: cli application-kernel $(TEST_SIGNING_KEY) $(VOLUME_TEST_FILES)
	@cargo build --quiet --package libos-simulator
	@tests/volumes/simulate.sh $(BUILD) $(CARGO_TARGET_DIR)/debug/libos-simulator

measure-volumes: all $(TEST_SIGNING_KEY) $(VOLUME_TESTS)/costs
	@$(BUILD)/bin/motte vm --icount --memory 1G -- $(CURDIR)/tests/volumes/measure.sh $(BUILD)
