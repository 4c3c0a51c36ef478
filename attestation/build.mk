# The quoting and verifying libraries.

DCAP_VERSIONED := $(SDK)/lib64/libsgx_dcap_ql.so $(SDK)/lib64/libsgx_dcap_quoteverify.so \
	$(SDK)/lib64/libsgx_quote_ex.so
DCAP_LIBRARIES := $(DCAP_VERSIONED) $(DCAP_VERSIONED:%=%.1) \
	$(patsubst %,$(SDK)/lib64/libsgx_%.so,quote_ex_sim uae_service uae_service_sim)
DCAP_ARCHIVES := $(BUILD)/attestation/dcap.a $(BUILD)/attestation/dcap_sim.a

SDK_FILES += $(DCAP_LIBRARIES)

# Arguments: the archive's name, and cargo's options for it.
define dcap_archive
	@cargo rustc -q -p motte-dcap --release --crate-type staticlib $(2)
	@install -D $(CARGO_TARGET_DIR)/release/libmotte_dcap.a $(BUILD)/attestation/$(1)
endef

$(DCAP_ARCHIVES) &: $(shell find attestation/dcap attestation/quoting attestation/verifier/src \
		abi/src -type f)
	$(call dcap_archive,dcap.a,)
	$(call dcap_archive,dcap_sim.a,--features simulation)

# Links the archive into a library that exports the functions of the module named by the argument,
# and those of any C files among its prerequisites.
define dcap_library
	@mkdir -p $(@D)
	@names=$$(sed -n 's/.*extern "C" fn \([a-z_]*\).*/\1/p' attestation/dcap/src/$(1).rs; \
		sed -n 's/^sgx_status_t \([a-z_]*\)(.*/\1/p' $(filter %.c,$^) /dev/null) && \
	echo "{ global: $$(printf '%s; ' $$names) local: *; };" >$(BUILD)/attestation/$(@F).map && \
	$(CC) -shared -s -o $@ $$(printf -- '-u %s ' $$names) -O2 -fPIC -Isdk/include $(filter %.c,$^) $< \
		-Wl,-soname,$(@F),--gc-sections,-z,defs,--version-script=$(BUILD)/attestation/$(@F).map
endef

$(SDK)/lib64/libsgx_dcap_ql.so.1: $(BUILD)/attestation/dcap.a
	$(call dcap_library,dcap_ql)

$(SDK)/lib64/libsgx_dcap_quoteverify.so.1: $(BUILD)/attestation/dcap.a
	$(call dcap_library,quoteverify)

# Older programs find these functions in libsgx_uae_service, beside those of libsgx_epid and libsgx_launch.
$(SDK)/lib64/libsgx_quote_ex.so.1 $(SDK)/lib64/libsgx_uae_service.so: $(BUILD)/attestation/dcap.a
	$(call dcap_library,quote_ex)

$(SDK)/lib64/libsgx_quote_ex_sim.so $(SDK)/lib64/libsgx_uae_service_sim.so: $(BUILD)/attestation/dcap_sim.a
	$(call dcap_library,quote_ex)

$(SDK)/lib64/libsgx_uae_service.so $(SDK)/lib64/libsgx_uae_service_sim.so: sdk/services/epid.c sdk/services/launch.c

$(DCAP_VERSIONED): %: %.1
	@ln -sf $(<F) $@

.PHONY: attestation
attestation: $(DCAP_LIBRARIES)

# More boots than `make test` has time for, and a second build of the monitor and the agent.
.PHONY: test-attestation
test-attestation: system-test-files test-reproducible
	@tests/system/run.sh host -- attestation +attestation

.PHONY: test-reproducible
test-reproducible: $(BUILD)/lib/motte/monitor.bin agent
	@attestation/reproduce.sh

# Installs the Python package as a user would, which needs python3 with venv and a package index.
.PHONY: test-python
test-python: all $(addprefix $(BUILD)/system-tests/key-service/,key-service key-client)
	@python3 -m venv $(BUILD)/python
	@CARGO_TARGET_DIR=$(BUILD)/python/cargo $(BUILD)/python/bin/pip install --quiet ./attestation/python
	@MOTTE=$(MOTTE) PROGRAMS=$(BUILD)/system-tests $(BUILD)/python/bin/python -B \
		-m unittest discover -s attestation/python/tests

VERIFIER_SAMPLES := attestation/verifier/tests/samples

# Each parser in turn, for FUZZ_SECONDS. The event log starts where the first sample's does.
.PHONY: fuzz-attestation
fuzz-attestation:
	@for version in 1 2; do \
		install -D -m 644 $(VERIFIER_SAMPLES)/$$version/quote.bin $(FUZZ)/quote/$$version && \
		install -D -m 644 $(VERIFIER_SAMPLES)/$$version/policy.toml $(FUZZ)/policy/$$version || exit; done
	@mkdir -p $(FUZZ)/event_log && quote=$(VERIFIER_SAMPLES)/1/quote.bin && \
		signature=$$(grep -abo 'Spec ID Event03' $$quote | cut -d: -f1) && \
		tail -c +$$((signature - 31)) $$quote | head -c -172 >$(FUZZ)/event_log/sample
	@for parser in quote event_log policy; do $(call fuzz,attestation/verifier,$$parser) || exit; done
