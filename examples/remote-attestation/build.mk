# Builds this example with its own Makefile, where the system tests find it.
.PHONY: example-remote-attestation
examples: example-remote-attestation
SYSTEM_TEST_FILES += example-remote-attestation

example-remote-attestation: sdk $(TEST_SIGNING_KEY)
	@$(MAKE) --silent --no-print-directory -C examples/remote-attestation SGX_SDK=$(SDK) \
		OUT=$(BUILD)/system-tests/remote-attestation KEY=$(TEST_SIGNING_KEY) >/dev/null
	@install --compare -t $(BUILD)/system-tests/remote-attestation examples/remote-attestation/demo.sh
