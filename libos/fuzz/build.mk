# The fuzzers of the kernel of `motte run`; docs/run-fuzzing.md describes them.

FUZZ_PROGRAMS := $(BUILD)/system-tests/fuzz
FUZZ_PROGRAM_FILES := $(addprefix $(FUZZ_PROGRAMS)/,witness system-calls findings)
SYSTEM_TEST_FILES += $(FUZZ_PROGRAM_FILES)
HOST_TESTS += test-libos-fuzz

libos_fuzz := $(CARGO_TARGET_DIR)/debug/libos-fuzz
fuzz_host := $(libos_fuzz) host $(FUZZ_PROGRAMS)/witness
fuzz_process := unshare --map-root-user --net $(libos_fuzz) system-calls
HOST_ORACLES := panic heap arguments variables user port signal clock content volume quote peer loopback length error memory buffer
PROCESS_ORACLES := bystander memory volume hang

.PHONY: libos-fuzz fuzz-host fuzz-system-calls test-libos-fuzz
libos-fuzz: $(FUZZ_PROGRAM_FILES)
	@cargo build --quiet --package libos-fuzz

$(FUZZ_PROGRAM_FILES): $(FUZZ_PROGRAMS)/%: $(shell find libos/fuzz/programs -type f)
	@mkdir -p $(@D)
	@$(CC) -static $(LINUX_PROGRAM_FLAGS) -o $@ libos/fuzz/programs/common.c libos/fuzz/programs/$*/*.c

fuzz-host: libos-fuzz
	@$(fuzz_host) --seconds $(FUZZ_SECONDS)

fuzz-system-calls: libos-fuzz
	@$(fuzz_process) $(FUZZ_PROGRAMS)/system-calls --seconds $(FUZZ_SECONDS)

test-libos-fuzz: libos-fuzz
	@$(fuzz_host) --seed 1 $(HOST_ORACLES:%=--control %) >/dev/null
	@$(fuzz_process) $(FUZZ_PROGRAMS)/system-calls --seed 1 $(PROCESS_ORACLES:%=--control %) >/dev/null
	@$(fuzz_process) $(FUZZ_PROGRAMS)/findings --seed 1 --runs 2
	@$(fuzz_host) --seed 1 --runs 30
	@# This seed names a program whose path is far too long.
	@$(fuzz_host) --seed 104052 --runs 1
	@$(fuzz_process) $(FUZZ_PROGRAMS)/system-calls --seed 1 --runs 15
