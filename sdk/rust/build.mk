# The crates for Rust enclaves. They are installed as sources, in a workspace of their own.

RUST_CRATE_SOURCES := $(patsubst sdk/%,$(SDK)/%,$(wildcard sdk/rust/*/Cargo.toml sdk/rust/*/src/*.rs))
RUST_CRATES := $(RUST_CRATE_SOURCES) $(SDK)/rust/Cargo.toml

SDK_FILES += $(RUST_CRATES)

$(RUST_CRATE_SOURCES): $(SDK)/%: sdk/%
	@install -D -m 644 $< $@

# The crates inherit their version and lints.
$(SDK)/rust/Cargo.toml: Cargo.toml
	@mkdir -p $(@D)
	@{ printf '[workspace]\nresolver = "3"\nmembers = ["*"]\nexclude = ["target"]\n\n' && \
		awk '/^\[/ { keep = /^\[workspace\.(package|lints)/ } keep && !/^#/' $<; } >$@
