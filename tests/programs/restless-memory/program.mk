# Simulation has no monitor between the enclave and these pages.
restless-memory.in_simulation :=

# The swap device.
SYSTEM_TEST_FILES += $(KERNELS:%=$(BUILD)/system-tests/restless-memory/%/brd.ko)
$(BUILD)/system-tests/restless-memory/%/brd.ko: $(DEPS)/kernels/%/ready
	@install -D -m 644 $(<D)/modules/brd.ko $@
