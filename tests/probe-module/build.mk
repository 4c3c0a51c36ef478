# The test modules, for each kernel. cpu_probe.ko is built beside probe.ko.

PROBE_MODULES := $(KERNELS:%=$(BUILD)/system-tests/probe/%/probe.ko)
PROBE_SOURCES := tests/probe-module/Kbuild $(wildcard tests/probe-module/*.c)
SYSTEM_TEST_FILES += $(PROBE_MODULES)

$(PROBE_MODULES): $(BUILD)/system-tests/probe/%/probe.ko: $(PROBE_SOURCES) $(DEPS)/kernels/%/ready
	$(call kbuild,$*,$(BUILD)/probe-module/$*,$(PROBE_SOURCES),modules)
	@install -D -m 644 -t $(@D) $(BUILD)/probe-module/$*/*.ko
	@strip --strip-debug --remove-section .BTF $(@D)/*.ko

.PHONY: probe
probe: $(PROBE_MODULES) $(BUILD)/system-tests/physical-memory
