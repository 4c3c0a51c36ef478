# The motte command.

MOTTE := $(BUILD)/bin/motte
QEMU_MEND := $(BUILD)/lib/motte/qemu-mend.so
ALL += $(MOTTE) $(QEMU_MEND) $(KERNELS:%=$(DEPS)/kernels/%/ready)

# cargo knows what is out of date; the copy changes only when its content does.
$(MOTTE): FORCE
	@cargo build --quiet --release --package motte-cli
	@install -D --compare $(CARGO_TARGET_DIR)/release/motte $@

$(QEMU_MEND): cli/src/vm/qemu_mend.c
	@mkdir -p $(@D)
	@$(CC) -O2 -s -Wall -Wextra -Werror -shared -fPIC -o $@ $<

.PHONY: cli
cli: $(MOTTE) $(QEMU_MEND) $(TPM_TOOL)
