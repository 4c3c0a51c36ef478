# The agent, which `motte build` adds to an image whose manifest has [tls] or [key_service].

AGENT := $(BUILD)/lib/motte/motte-agent
ALL += $(AGENT)
.PHONY: agent
agent: $(AGENT)

# It is part of the application's measurement, so no folder's name may be in it. It is static, since an
# image need not have a C library.
AGENT_FLAGS := $(REMAP_FLAGS) -Ctarget-feature=+crt-static

$(AGENT): FORCE
	@CARGO_ENCODED_RUSTFLAGS=$(call encoded_flags,$(AGENT_FLAGS))-Cstrip=symbols \
		CFLAGS=-ffile-prefix-map=$(or $(CARGO_HOME),$(HOME)/.cargo)=/cargo \
		cargo build --quiet --locked --package motte-agent --profile agent --target $(VECTOR_TARGET)
	@install -D --compare $(CARGO_TARGET_DIR)/$(VECTOR_TARGET)/agent/motte-agent $@
