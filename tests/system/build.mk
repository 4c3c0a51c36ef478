# The system tests; docs/testing.md describes them.

.PHONY: system-test-files test-system test-intel soak

.SECONDEXPANSION:
system-test-files: all $$(SYSTEM_TEST_FILES)

# With CASES, one boot with motte vm's options VM; without, every boot.
test-system: system-test-files
	@tests/system/run.sh $(if $(CASES),$(VM) -- $(CASES))

# Some cases need big-number code, which goes wrong on Bochs's models with ADX.
test-intel: system-test-files
	@TEST_SLOWNESS=10 tests/system/run.sh --cpu intel --cpu-model corei7_haswell_4770 -- +full +modes

SOAK_SECONDS ?= 1800
soak: system-test-files
	@VERBOSE=1 tests/system/run.sh --cpus 4 --epc 16M -- random-requests:100000 soak:$(SOAK_SECONDS)
