# docs/install.md describes both. test-install is too slow for `make test`.

HOST_TESTS += test-packaging
DEBIAN ?= 12 13
.PHONY: test-packaging test-install

test-packaging: cli boot monitor
	@tests/install/quick.sh $(BUILD)

test-install: deb rpm program-attestation
	@for release in $(DEBIAN); do \
		$(if $(filter 0,$(shell id -u)),,sudo) env RELEASED_DEBS='$(RELEASED_DEBS)' \
			tests/install/run.sh $(BUILD) $$release $(STAGES) || exit; \
	done
