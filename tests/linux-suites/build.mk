# Too slow for `make test`; docs/run-suites.md describes them.

LINUX_SUITES := $(DEPS)/linux-suites/root.tar $(DEPS)/linux-suites-programs/root.tar
run_linux_suites = python3 -B tests/linux-suites/run.py $(BUILD) $(SUITES)

LINTS += lint-linux-suites
.PHONY: test-linux-suites test-stress simulate-linux-suites lint-linux-suites

$(DEPS)/linux-suites/root.tar:
	@echo "Fetching and building the POSIX suite, pjdfstest, and the tests of libuv and Python"
	@tests/linux-suites/fetch.sh $(@D)

$(DEPS)/linux-suites-programs/root.tar: | $(DEPS)/linux-suites/root.tar
	@echo "Fetching and building stress-ng, and the tests of BusyBox, bash, Redis, PostgreSQL and Go"
	@tests/linux-suites/fetch-programs.sh $| $(@D)

test-linux-suites: all $(LINUX_SUITES)
	@$(run_linux_suites) $(if $(filter yes,$(RECORD)),--record)

simulate-linux-suites: $(LINUX_SUITES)
	@cargo build --quiet --package libos-simulator
	@$(run_linux_suites) --simulator $(CARGO_TARGET_DIR)/debug/libos-simulator

STRESS_MINUTES ?= 30
test-stress: all $(DEPS)/linux-suites-programs/root.tar
	@python3 -B tests/linux-suites/stress.py $(BUILD) $(STRESS_MINUTES)

lint-linux-suites:
	@pyflakes3 tests/linux-suites
