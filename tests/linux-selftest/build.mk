# Linux's own SGX selftest, built unchanged with its own Makefile.

LINUX_SOURCE := $(DEPS)/linux-source
LINUX_SELFTEST := $(BUILD)/system-tests/linux-selftest
SYSTEM_TEST_FILES += $(LINUX_SELFTEST)/test_sgx

$(LINUX_SOURCE)/ready:
	@echo "Fetching Linux's SGX selftest"
	@tests/linux-selftest/fetch.sh $(@D)

$(LINUX_SELFTEST)/test_sgx: $(LINUX_SOURCE)/ready
	@mkdir -p $(@D)
	@MAKEFLAGS= make -s -C $(LINUX_SOURCE)/tools/testing/selftests/sgx OUTPUT=$(@D) \
		CAN_BUILD_X86_64=1 >$(@D)/log 2>&1 || { cat $(@D)/log; false; }
