# The crates for Rust enclaves, and the crates of this workspace that they depend on. They are
# installed as sources, side by side in a workspace of their own.

RUST_CRATE_FOLDERS := $(addprefix sdk/rust/,build calls enclave host) \
	$(addprefix enclave-runtime/,core privileged trts) $(addprefix sdk/,image loader urts) \
	$(addprefix attestation/,key-protocol quoting tls verifier) abi hypervisor/sgx messages x86
RUST_CRATES := $(SDK)/rust/Cargo.toml
# Takes the folders out of each `path` to a crate, and puts $(1) in their place.
flatten_paths = sed -E '/\{/s|path = "([^"]*/)?|path = "$(1)|'

# A crate's sources are replaced as a whole, since a module's old file can clash with its new one.
define rust_crate_rules
RUST_CRATES += $(SDK)/rust/$(notdir $(1))/Cargo.toml

$(SDK)/rust/$(notdir $(1))/Cargo.toml: $(1)/Cargo.toml $(shell find $(1)/src)
	@rm -rf $$(@D) && mkdir -p $$(@D) && cp -R --preserve=timestamps $(1)/src $$(@D)
	@$$(call flatten_paths,../) $$< | awk '/^\[/ { keep = !/^\[(dev-dep|\[)/ } keep' >$$@
endef
$(foreach folder,$(RUST_CRATE_FOLDERS),$(eval $(call rust_crate_rules,$(folder))))

SDK_FILES += $(RUST_CRATES)

# The crates inherit their version, lints and shared dependencies.
$(SDK)/rust/Cargo.toml: Cargo.toml
	@mkdir -p $(@D)
	@{ printf '[workspace]\nresolver = "3"\nmembers = ["*"]\nexclude = ["target"]\n\n' && \
		awk '/^\[/ { keep = /^\[workspace\./ } keep && !/^#/' $< | $(call flatten_paths,); } >$@
