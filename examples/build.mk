# Builds the C examples with their own Makefiles, into build/examples/, and runs the demo.
EXAMPLES := $(BUILD)/examples
HELLO_FILES := app enclave.signed.so
SQLITE_FILES := sqlite-enclave enclave.signed.so sqlite-native

.PHONY: examples example-hello example-sqlite
examples: example-hello example-sqlite

example-hello example-sqlite: example-%: sdk $(TEST_SIGNING_KEY)
	@$(MAKE) --silent --no-print-directory -C examples/$* \
		SGX_SDK=$(SDK) SGX_MODE=HW OUT=$(EXAMPLES)/$* KEY=$(TEST_SIGNING_KEY) >/dev/null

# make must not expand the user's SQL, and the shell must see it only as a variable's value.
override SQL := $(value SQL)
demo: export MOTTE_DEMO_SQL := $(SQL)
demo: example-sqlite
	@$(BUILD)/bin/motte vm -- examples/sqlite/demo.sh $(EXAMPLES)/sqlite $(BUILD)/system-tests \
		"$$MOTTE_DEMO_SQL"

EXAMPLE_TESTS := $(BUILD)/system-tests
SYSTEM_TEST_FILES += $(EXAMPLE_TESTS)/hello/app $(EXAMPLE_TESTS)/sqlite/demo.sh \
	$(EXAMPLE_TESTS)/sqlite/p/enclave.signed.so

$(EXAMPLE_TESTS)/hello/app: example-hello
	@install -D --compare -t $(@D) $(HELLO_FILES:%=$(EXAMPLES)/hello/%)

$(EXAMPLE_TESTS)/sqlite/demo.sh: examples/sqlite/demo.sh example-sqlite
	@install -D --compare -t $(@D) $< $(SQLITE_FILES:%=$(EXAMPLES)/sqlite/%)

# The same enclave, signed for mode p.
$(EXAMPLES)/sqlite/obj/enclave.so $(EXAMPLES)/sqlite/sqlite-enclave: example-sqlite ;
$(EXAMPLE_TESTS)/sqlite/p/enclave.signed.so: $(EXAMPLES)/sqlite/obj/enclave.so \
		$(EXAMPLES)/sqlite/sqlite-enclave examples/sqlite/Enclave/Enclave.config.xml $(SGX_SIGN)
	@install -D -t $(@D) $(word 2,$^)
	@sed 's|<TCSNum>|<IsolationMode>p</IsolationMode>&|' $(word 3,$^) >$(@D)/config.xml
	@$(SGX_SIGN) sign -key $(TEST_SIGNING_KEY) -config $(@D)/config.xml -enclave $< -out $@ >/dev/null
