# Too slow for `make test`; docs/install.md describes it.

.PHONY: test-install
test-install: deb program-attestation
	@$(if $(filter 0,$(shell id -u)),,sudo) tests/install/run.sh $(BUILD) $(STAGES)
