# The motte command.

MOTTE := $(BUILD)/bin/motte
ALL += $(MOTTE) $(KERNELS:%=$(DEPS)/kernels/%/ready)

# cargo knows what is out of date; the copy changes only when its content does.
$(MOTTE): FORCE
	@cargo build --quiet --release --package motte-cli
	@install -D --compare $(CARGO_TARGET_DIR)/release/motte $@

.PHONY: cli
cli: $(MOTTE) $(TPM_TOOL)
