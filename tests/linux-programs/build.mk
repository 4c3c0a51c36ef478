# Unchanged Linux programs, and the project's own, for the cases of `motte run`.

LINUX_PROGRAMS := $(BUILD)/system-tests/linux-programs
SERVERS := $(DEPS)/servers/ready
LINUX_PROGRAM_FLAGS := -O1 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread
LINUX_PROGRAM_SCRIPTS := $(patsubst tests/linux-programs/scripts/%,$(LINUX_PROGRAMS)/%,$(wildcard tests/linux-programs/scripts/*))

# The same source in each form that an ELF program can have.
BASICS_FORMS := static static-pie fixed pie musl-static musl-dynamic
basics.static := $(CC) -static
basics.static-pie := $(CC) -fpie -static-pie
basics.fixed := $(CC) -fno-pie -no-pie
basics.pie := $(CC) -fpie -pie
basics.musl-static := x86_64-linux-musl-gcc -static
basics.musl-dynamic := x86_64-linux-musl-gcc

LINUX_PROGRAM_FILES := $(SERVERS) $(LINUX_PROGRAM_SCRIPTS) $(BASICS_FORMS:%=$(LINUX_PROGRAMS)/basics-%) \
	$(addprefix $(LINUX_PROGRAMS)/,probes limits regressions fast-timers) $(BUILD)/system-tests/hostile-runner
SYSTEM_TEST_FILES += $(LINUX_PROGRAM_FILES)

HOST_TESTS += test-libos-simulator

.PHONY: linux-programs test-libos-simulator test-runtimes
linux-programs: $(LINUX_PROGRAM_FILES)

$(SERVERS):
	@echo "Fetching Debian's Redis, nginx and lighttpd"
	@tests/linux-programs/fetch.sh $(@D) redis-server redis-tools nginx lighttpd apache2-utils

$(LINUX_PROGRAMS)/basics-%: $(wildcard tests/linux-programs/basics/*) tests/linux-programs/check.h
	@mkdir -p $(@D)
	@$(basics.$*) $(LINUX_PROGRAM_FLAGS) -o $@ $(filter %.c,$^)

$(LINUX_PROGRAMS)/%: tests/linux-programs/%.c tests/linux-programs/check.h
	@mkdir -p $(@D)
	@$(CC) -static $(LINUX_PROGRAM_FLAGS) -o $@ $<

$(LINUX_PROGRAM_SCRIPTS): $(LINUX_PROGRAMS)/%: tests/linux-programs/scripts/%
	@install -D $< $@

$(BUILD)/system-tests/hostile-runner: FORCE
	@cargo build --quiet --release --package motte-hostile-runner
	@install -D --compare $(CARGO_TARGET_DIR)/release/hostile-runner $@

test-libos-simulator: $(addprefix $(LINUX_PROGRAMS)/,basics-static busybox.sh bash.sh)
	@cargo build --quiet --package libos-simulator
	@tests/linux-programs/simulate.sh $(CARGO_TARGET_DIR)/debug/libos-simulator $^

RUNTIMES := $(DEPS)/runtimes
$(RUNTIMES)/ready:
	@echo "Fetching Debian's Go, Node and Java"
	@tests/linux-programs/fetch.sh $(@D) golang-1.19-go golang-1.19-src nodejs libnode108 openjdk-17-jdk-headless openjdk-17-jre-headless

test-runtimes: all $(RUNTIMES)/ready
	@tests/linux-programs/runtimes/run.sh $(BUILD)
