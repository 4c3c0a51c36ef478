# The applications of the cases `root-image` and `root-image-costs`, by their number of files that nobody reads.
ROOT_IMAGE_TESTS := $(BUILD)/system-tests/root-image
SYSTEM_TEST_FILES += $(ROOT_IMAGE_TESTS)/0.motte $(ROOT_IMAGE_TESTS)/100000.motte

.SECONDEXPANSION:
$(ROOT_IMAGE_TESTS)/%.motte: $(wildcard tests/root-image/*) $$(MOTTE) $$(APPLICATION_KERNEL) $$(TEST_SIGNING_KEY)
	@mkdir -p $(@D)
	@python3 tests/root-image/source.py $* | $(MOTTE) build --from /dev/stdin --output $@ \
		--key $(TEST_SIGNING_KEY) --manifest tests/root-image/manifest.toml >$@.log 2>&1 || { cat $@.log; exit 1; }

LINTS += lint-root-image
.PHONY: lint-root-image
lint-root-image:
	@pyflakes3 tests/root-image
