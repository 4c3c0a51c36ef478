# The test modules, for each kernel. cpu_probe.ko is built beside probe.ko.

PROBE_MODULES := $(KERNELS:%=$(BUILD)/system-tests/probe/%/probe.ko)
PROBE_SOURCES := tests/probe-module/Kbuild $(wildcard tests/probe-module/*.c)
SYSTEM_TEST_FILES += $(PROBE_MODULES)

# The kernel's build system writes beside the sources, so it gets a copy of them.
$(PROBE_MODULES): $(BUILD)/system-tests/probe/%/probe.ko: $(PROBE_SOURCES) $(DEPS)/kernels/%/ready
	@install -D -m 644 -t $(BUILD)/probe-module/$* $(PROBE_SOURCES)
	@MAKEFLAGS= make -s -C $(DEPS)/kernels/$*/build M=$(BUILD)/probe-module/$* modules \
		>$(BUILD)/probe-module/$*/log 2>&1 || { cat $(BUILD)/probe-module/$*/log; false; }
	@install -D -m 644 -t $(@D) $(BUILD)/probe-module/$*/*.ko

.PHONY: probe
probe: $(PROBE_MODULES) $(BUILD)/system-tests/physical-memory
