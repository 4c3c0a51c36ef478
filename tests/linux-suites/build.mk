# Too slow for `make test`; docs/run-suites.md describes it.

LINUX_SUITES := $(DEPS)/linux-suites/root.tar
run_linux_suites = python3 -B tests/linux-suites/run.py $(BUILD) $(SUITES)

LINTS += lint-linux-suites
.PHONY: test-linux-suites simulate-linux-suites lint-linux-suites

$(LINUX_SUITES):
	@echo "Fetching and building the POSIX suite, pjdfstest, and the tests of libuv and Python"
	@tests/linux-suites/fetch.sh $(@D)

test-linux-suites: all $(LINUX_SUITES)
	@$(run_linux_suites) $(if $(filter yes,$(RECORD)),--record)

simulate-linux-suites: $(LINUX_SUITES)
	@cargo build --quiet --package libos-simulator
	@$(run_linux_suites) --simulator $(CARGO_TARGET_DIR)/debug/libos-simulator

lint-linux-suites:
	@pyflakes3 tests/linux-suites
