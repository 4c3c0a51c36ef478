sealing.in_simulation := ./app 1

OTHER_SIGNING_KEY := $(PROGRAM_WORK)/sealing/other-key.pem
$(OTHER_SIGNING_KEY):
	@mkdir -p $(@D)
	@openssl genrsa -3 -out $@ 3072 2>/dev/null

# Arguments: the output folder, the libraries' suffix.
define other_signer_rule
$(1)/other-signer.signed.so $(1)/other-signer.p.signed.so: $(1)/%.signed.so: \
		$(PROGRAM_WORK)/sealing/%.xml $(PROGRAM_WORK)/sealing/enclave$(2).so $(SGX_SIGN) $(OTHER_SIGNING_KEY)
	@mkdir -p $$(@D)
	@$(SGX_SIGN) sign -key $(OTHER_SIGNING_KEY) -config $$< -enclave $$(word 2,$$^) -out $$@ >/dev/null
endef
$(eval $(call other_signer_rule,$(BUILD)/system-tests/sealing,))
$(eval $(call other_signer_rule,$(BUILD)/simulation-tests/sealing,_sim))
