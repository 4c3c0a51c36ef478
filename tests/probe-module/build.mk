# The test modules, for each kernel. The others are built beside probe.ko.

PROBE_MODULES := $(KERNELS:%=$(BUILD)/system-tests/probe/%/probe.ko)
PROBE_SOURCES := tests/probe-module/Kbuild $(wildcard tests/probe-module/*.c)
SYSTEM_TEST_FILES += $(PROBE_MODULES)

$(PROBE_MODULES): $(BUILD)/system-tests/probe/%/probe.ko: $(PROBE_SOURCES) $(DEPS)/kernels/%/ready
	$(call kbuild,$*,$(BUILD)/probe-module/$*,$(PROBE_SOURCES),modules)
	@install -D -m 644 -t $(@D) $(BUILD)/probe-module/$*/*.ko
	@strip --strip-debug --remove-section .BTF $(@D)/*.ko
	@LC_ALL=C sed s/cpu_probe/kvm_intel/g $(@D)/cpu_probe.ko >$(@D)/named_like_kvm.ko

.PHONY: probe
probe: $(PROBE_MODULES) $(BUILD)/system-tests/physical-memory

# Each way for a machine to go down, in a boot of its own. `make test` has three of them.
ENDINGS := unload reboot power-off kexec crash-kexec emergency reset-control fast-reset keyboard \
	masked sleep triple-fault failure overflow write-code run-stack

.PHONY: test-wiping
test-wiping: system-test-files
	@tests/system/run.sh host -- $(ENDINGS:%=wiping:%)
