# The kernel of `motte run`. hypervisor/build.mk has the rules for its target.

LIBOS := $(BUILD)/lib/motte/libos.elf
libos_cargo = CARGO_ENCODED_RUSTFLAGS=$(call encoded_flags,-Crelocation-model=static $(REMAP_FLAGS))$$(cat $(BARE_SYSROOT)/flag) \
	cargo $(1) --quiet --locked --package libos-kernel --features image --profile libos --target $(BARE_TARGET)

ALL += $(LIBOS)
LINTS += lint-libos
.PHONY: libos lint-libos system-call-table
libos: $(LIBOS)

$(LIBOS): $(BARE_SYSROOT)/flag Cargo.lock Cargo.toml \
	$(shell find abi x86 $(addprefix libos/,abi core task memory host vfs net linux kernel) -type f -not -path '*/tests/*')
	@$(call libos_cargo,build)
	@install -D --mode 644 $(CARGO_TARGET_DIR)/$(BARE_TARGET)/libos/libos $@

lint-libos: $(BARE_SYSROOT)/flag
	@$(call libos_cargo,clippy) -- -D warnings

system-call-table:
	@REWRITE_MANUAL=1 cargo test --quiet --package libos-linux --test manual
