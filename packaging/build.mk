# The packages, and the enclave of `motte self-test`.

SELF_TEST := $(BUILD)/lib/motte/self-test
SELF_TEST_WORK := $(BUILD)/self-test
ALL += self-test
LINTS += lint-packaging
.PHONY: deb rpm self-test lint-packaging

.SECONDEXPANSION:
deb rpm: cli boot monitor libos sdk self-test
	@packaging/build.sh $(BUILD) $@

deb: $(BUILD)/lib/motte/kernels/6.1/motte.ko $(BUILD)/lib/motte/kernels/6.1-cloud/motte.ko

# The application finds the SDK's libraries in a checkout, and the system's once it is installed.
self-test: sdk $$(TEST_SIGNING_KEY)
	@$(MAKE) --silent --no-print-directory -C packaging/self-test -f ../../examples/hello/Makefile \
		SGX_SDK=$(SDK) SGX_MODE=HW DEBUG=0 OUT=$(SELF_TEST_WORK) KEY=$(TEST_SIGNING_KEY) LDLIBS=-lsgx_dcap_ql \
		CFLAGS='-O2 -Wall -Wextra -Werror' 'RPATH=\$$$$ORIGIN/../../../sgxsdk/lib64' >/dev/null
	@install -D --compare -t $(SELF_TEST) $(SELF_TEST_WORK)/app
	@install --compare -m 644 -t $(SELF_TEST) $(SELF_TEST_WORK)/enclave.signed.so
	@[ $(SELF_TEST)/p.signed.so -nt $(SELF_TEST)/enclave.signed.so ] || \
		sed 's|<TCSNum>|<IsolationMode>p</IsolationMode>&|' packaging/self-test/Enclave/Enclave.config.xml | \
		$(SGX_SIGN) sign -key $(TEST_SIGNING_KEY) -config /dev/stdin \
		-enclave $(SELF_TEST_WORK)/obj/enclave.so -out $(SELF_TEST)/p.signed.so >/dev/null

# These scripts have the names that their distributions give them.
lint-packaging:
	@grep -rlZ '^#!/bin/sh' packaging/motte* packaging/rpm | xargs -0 shellcheck
