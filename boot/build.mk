# The two programs of Motte's boot image that are not in `motte`: the EFI stub, and /init.

STUB := $(BUILD)/lib/motte/stub.elf
INIT := $(BUILD)/lib/motte/motte-init
ALL += $(STUB) $(INIT)
LINTS += lint-stub
.PHONY: boot lint-stub
boot: $(STUB) $(INIT)

# With the monitor's flags, the two share their libraries.
stub_cargo = CARGO_ENCODED_RUSTFLAGS=$(call encoded_flags,$(MONITOR_FLAGS))$$(cat $(BARE_SYSROOT)/flag) \
	cargo $(1) --quiet --locked --package motte-stub --features image --profile bare --target $(BARE_TARGET)

$(STUB): $(DEPS)/rust-sysroot/flag FORCE
	@$(call stub_cargo,build)
	@install -D -m 644 --compare $(CARGO_TARGET_DIR)/$(BARE_TARGET)/bare/stub $@

# Static, so that no upgrade of the C library changes the image.
$(INIT): FORCE
	@cargo rustc --quiet --release --package motte-init -- -Ctarget-feature=+crt-static -Cstrip=symbols
	@install -D --compare $(CARGO_TARGET_DIR)/release/motte-init $@

lint-stub: $(DEPS)/rust-sysroot/flag
	@$(call stub_cargo,clippy) -- -D warnings
