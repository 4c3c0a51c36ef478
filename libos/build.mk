# The kernels of `motte run` and `motte build`. hypervisor/build.mk has the rules for their target.

LIBOS := $(BUILD)/lib/motte/libos.elf
APPLICATION_KERNEL := $(BUILD)/lib/motte/application.elf
$(LIBOS): FEATURES := host-files,network
$(APPLICATION_KERNEL) lint-libos: FEATURES := application,network,volumes
# A service runs for long, so its kernel is compiled for speed and not for a quick start.
$(APPLICATION_KERNEL): OPTIMIZATION := --config profile.libos.opt-level=2

# The cipher needs a target with vector registers. Every server has these features, and it asks CPUID for others.
LIBOS_CIPHER := $(CARGO_TARGET_DIR)/libos-cipher/$(VECTOR_TARGET)/bare/liblibos_cipher.a
CIPHER_FEATURES := +aes,+pclmulqdq,+ssse3,+sse4.1
libos_cipher_cargo = CARGO_ENCODED_RUSTFLAGS=$(call encoded_flags,-Cno-redzone $(REMAP_FLAGS))-Ctarget-feature=$(CIPHER_FEATURES) \
	cargo $(1) --quiet --locked --package libos-cipher --features image --profile bare --target $(VECTOR_TARGET) \
	--target-dir $(CARGO_TARGET_DIR)/libos-cipher

LIBOS_FLAGS := -Crelocation-model=static --cfg=sha2_backend="soft" $(REMAP_FLAGS)
libos_cargo = CARGO_ENCODED_RUSTFLAGS=$(call encoded_flags,$(LIBOS_FLAGS))$$(cat $(BARE_SYSROOT)/flag) LIBOS_CIPHER=$(LIBOS_CIPHER) \
	cargo $(1) --quiet --locked --package libos-kernel --features image,$(2) --profile libos --target $(BARE_TARGET)

ALL += $(LIBOS) $(APPLICATION_KERNEL)
LINTS += lint-libos
.PHONY: libos application-kernel lint-libos system-call-table
libos: $(LIBOS) $(APPLICATION_KERNEL)
application-kernel: $(APPLICATION_KERNEL)

$(LIBOS_CIPHER): Cargo.lock $(shell find libos/cipher -type f)
	@$(call libos_cipher_cargo,rustc) --crate-type staticlib

# Cargo gives both kernels one name, so the lock keeps a parallel make from mixing them up.
KERNEL_CRATES := abi core task memory host vfs net linux kernel manifest root-image volume
$(LIBOS) $(APPLICATION_KERNEL): $(BARE_SYSROOT)/flag Cargo.lock Cargo.toml $(LIBOS_CIPHER) \
	$(shell find abi x86 $(wildcard $(addprefix libos/,$(KERNEL_CRATES))) -type f -not -path '*/tests/*')
	@(flock 9 && $(call libos_cargo,build,$(FEATURES)) $(OPTIMIZATION) && \
		install -D --mode 644 $(CARGO_TARGET_DIR)/$(BARE_TARGET)/libos/libos $@) 9>$(BUILD)/libos.lock
	@libos/kernel/check-vectors.sh $@

lint-libos: $(BARE_SYSROOT)/flag
	@$(call libos_cipher_cargo,clippy) -- -D warnings
	@$(call libos_cargo,clippy,$(FEATURES)) -- -D warnings
	@$(call libos_cargo,clippy,host-files) -- -D warnings

system-call-table:
	@REWRITE_MANUAL=1 cargo test --quiet --package libos-linux --test manual
