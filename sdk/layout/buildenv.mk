# Variables that applications' Makefiles expect from the SDK.
SGX_TRUSTED_INCLUDE_PATH ?= $(SGX_SDK)/include
SGX_TRUSTED_LIBRARY_PATH ?= $(SGX_SDK)/lib64

CC_VERSION := $(shell $(CC) -dumpversion)
CC_NO_LESS_THAN_8 := $(shell expr $(firstword $(subst ., ,$(CC_VERSION))) '>=' 8)

# An enclave that was built with these options would still hold unhardened library code.
ifneq ($(filter LOAD CF,$(MITIGATION-CVE-2020-0551)),)
$(error Motte has no libraries hardened against load value injection: unset MITIGATION-CVE-2020-0551)
endif
