# An enclave that Fortanix's sgxs crate measures and signs, and a loader for it.

SGXS_TEST := $(BUILD)/system-tests/sgxs
SYSTEM_TEST_FILES += $(SGXS_TEST)/einit $(SGXS_TEST)/sample

$(SGXS_TEST)/einit: tests/sgxs/einit.c
	@mkdir -p $(@D)
	@$(CC) -O2 -Wall -Wextra -Werror $< -o $@

$(SGXS_TEST)/sample: tests/sgxs/src/sample.rs $(TEST_SIGNING_KEY)
	@mkdir -p $(@D)
	@cargo run --quiet -p motte-sgxs-tests -- $(TEST_SIGNING_KEY) $@

.PHONY: sgxs-test
sgxs-test: $(SGXS_TEST)/einit $(SGXS_TEST)/sample
