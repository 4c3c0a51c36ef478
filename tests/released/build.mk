# Programs that a release built and signed, one folder for each. The system test `released` runs them.

RELEASED := $(BUILD)/system-tests/released
RELEASED_APPS := $(patsubst tests/released/%,$(RELEASED)/%,$(wildcard tests/released/*/app))
SYSTEM_TEST_FILES += $(RELEASED_APPS)

# Mode p needs a signature of its own, which also tries today's signer on the release's runtime.
$(RELEASED_APPS): $(RELEASED)/%/app: tests/released/%/app tests/released/%/enclave.signed.so \
		$(SGX_SIGN) $(TEST_SIGNING_KEY)
	@install -D -t $(@D) $(wordlist 1,2,$^)
	@sed 's|<TCSNum>|<IsolationMode>p</IsolationMode>&|' tests/released/config.xml | \
		$(SGX_SIGN) sign -resign -key $(TEST_SIGNING_KEY) -config /dev/stdin \
		-enclave $(word 2,$^) -out $(@D)/p.signed.so >/dev/null
