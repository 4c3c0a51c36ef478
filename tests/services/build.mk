# The examples of docs/services.md, built into build/services, and their tests.

SERVICES := $(BUILD)/services
EXAMPLE_ROOTS := $(DEPS)/example-roots
example_packages.postgres := postgresql-15
example_packages.redis := redis-server
example_packages.python := python3

# What decides the content of a built file.
APPLICATION_BUILDER = $(MOTTE) $(APPLICATION_KERNEL) $(AGENT) $(TEST_SIGNING_KEY)

LINTS += lint-services
SYSTEM_TEST_FILES += $(SERVICES)/redis/redis.motte
.PHONY: test-postgres test-postgres-regress test-postgres-kills test-python-service lint-services
.PRECIOUS: $(EXAMPLE_ROOTS)/%/etc/hosts
.SECONDEXPANSION:

$(EXAMPLE_ROOTS)/%/etc/hosts:
	@echo "Fetching Debian's $(example_packages.$*)"
	@mkdir -p $(EXAMPLE_ROOTS)
	@examples/debian-root.sh $(EXAMPLE_ROOTS)/$* $(example_packages.$*)

$(SERVICES)/%.motte: $(EXAMPLE_ROOTS)/$$(*F)/etc/hosts tests/services/build-example.sh \
		$$(wildcard $$(addprefix examples/$$(*F)/,manifest.toml *.conf *.py *.sh)) $$(APPLICATION_BUILDER)
	@PATH=$(BUILD)/bin:$$PATH tests/services/build-example.sh $(*F) $(EXAMPLE_ROOTS)/$(*F) $(TEST_SIGNING_KEY) $(@D)

test-postgres: test-postgres-regress test-postgres-kills

test-postgres-regress: all $(DEPS)/linux-suites-programs/root.tar
	@tests/services/postgres-regress.sh $(DEPS)/linux-suites-programs/root.tar

KILLS ?= 50
test-postgres-kills: all $(SERVICES)/postgres/postgres.motte
	@tests/services/postgres-kills.sh $(KILLS)

test-python-service: all $(SERVICES)/python/python.motte
	@tests/system/run.sh -- service-python

lint-services:
	@pyflakes3 examples/python/*.py
