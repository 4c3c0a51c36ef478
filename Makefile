# Each folder's build.mk adds its targets to the lists below.
BUILD := $(CURDIR)/build
DEPS := $(BUILD)/deps
SDK := $(BUILD)/sgxsdk
export CARGO_TARGET_DIR := $(BUILD)/cargo

ALL :=
HOST_TESTS :=
SYSTEM_TEST_FILES :=
LINTS :=

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all clean FORCE

include $(sort $(wildcard */build.mk */*/build.mk))

all: $(ALL)

clean:
	rm -rf $(filter-out $(DEPS),$(wildcard $(BUILD)/*))
