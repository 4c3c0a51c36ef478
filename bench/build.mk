# The benchmarks, in build/bench; docs/performance.md describes them.
BENCH := $(BUILD)/bench
BENCH_SIZES := 8 64 512
BENCH_FLAGS := -O2 -g -Wall -Wextra -Werror -Ibench -Itests/programs -I$(SDK)/include
BENCH_TRUSTED := $(BENCH_FLAGS) -nostdinc -fpie -fvisibility=hidden -fstack-protector-strong \
	-I$(SDK)/include/tlibc
BENCH_METER := bench/meter.c $(wildcard bench/*.h) tests/programs/harness.h kernel-module/abi.h
BENCH_SDK = $(filter %.a %.h %.edl $(SDK)/bin/% $(SDK)/lib64/libsgx_urts%,$(SDK_FILES))
BENCH_SQLITE := $(BUILD)/examples/sqlite/obj

# Arguments: the libraries' suffix, and further options.
bench_link_enclave = $(CC) $(BENCH_TRUSTED) -I$(dir $(filter %_t.c,$^)) $(2) -o $@ \
	$(filter %.c %.o,$^) -nostdlib -L$(SDK)/lib64 \
	-Wl,--whole-archive,-lsgx_trts$(1),-lsgx_tswitchless,--no-whole-archive -lsgx_tstdc \
	-Wl,-pie,-eenclave_entry,-Bstatic,-Bsymbolic,--no-undefined,--export-dynamic \
	-Wl,--gc-sections,--defsym,__ImageBase=0
bench_link_app = $(CC) $(BENCH_FLAGS) -D_GNU_SOURCE -I$(dir $(filter %_u.c,$^)) -o $@ \
	$(filter %.c %.o,$^) -L$(SDK)/lib64 -Wl,-rpath,$(SDK)/lib64 $(2) -lsgx_urts$(1) -lm -pthread
bench_with_workers := -Wl,--whole-archive,-lsgx_uswitchless,--no-whole-archive
bench_signed = $(foreach name,$(1),$(BENCH)/$(name).signed.so $(BENCH)/$(name).p.signed.so)

# What the system tests `costs`, `run-costs` and `sqlite-speed` run.
BENCH_COSTS := $(BENCH)/measure.sh $(addprefix $(BENCH)/,calls/app scale/app linux/app workloads/app) \
	$(addprefix $(BENCH)/run/,app measure.sh worker) \
	$(call bench_signed,calls/enclave scale/enclave workloads/enclave)
BENCH_FILES := $(BENCH_COSTS) $(foreach interface,1 3 7,$(BENCH)/qemu_plugin-$(interface).so) \
	$(addprefix $(BENCH)/run/,postgres.sh postgres/postgres.motte) \
	$(BENCH)/linux/sample.i $(addprefix $(BENCH)/memory/,app enclave.signed.so pageable.signed.so) \
	$(addprefix $(BENCH)/,simulation/calls/app simulation/calls/enclave.signed.so) \
	$(BENCH_SIZES:%=$(BENCH)/scale/%M.signed.so) \
	$(addprefix $(BUILD)/simulation-tests/crypto/,app enclave.signed.so)
SYSTEM_TEST_FILES += $(BENCH_COSTS)

.PHONY: bench bench-files
bench-files: $(BENCH_FILES)
bench: all bench-files
	@cargo build --quiet --locked --package motte-bench-report
	@bench/run.sh $(BENCH_OPTIONS)

.SECONDEXPANSION:
bench-files: $$(SERVERS)
.PRECIOUS: $(BENCH)/%_t.c $(BENCH)/%_u.c $(BENCH)/%.o $(BENCH)/scale/%M.so

$(BENCH)/%_t.c $(BENCH)/%_u.c: bench/%.edl $$(BENCH_SDK)
	@mkdir -p $(@D)
	@$(EDGER8R) --search-path $(SDK)/include --trusted-dir $(@D) --untrusted-dir $(@D) $<
	@touch $(BENCH)/$*_t.c $(BENCH)/$*_u.c

# Arguments: the program's folder in the build, its source's, and the libraries' suffix.
define bench_program
$(BENCH)/$(1)/app: bench/$(2)/app.c $(BENCH)/$(2)/$(2)_u.c $(BENCH_METER) $(wildcard bench/$(2)/*.h)
	@mkdir -p $$(@D)
	@$$(call bench_link_app,$(3),$$(bench_$(2)_libraries))
$(BENCH)/$(1)/enclave.so: bench/$(2)/enclave.c $(BENCH)/$(2)/$(2)_t.c $(wildcard bench/$(2)/*.h)
	@mkdir -p $$(@D)
	@$$(call bench_link_enclave,$(3),)
$(BENCH)/$(1)/%.signed.so: $(BENCH)/$(1)/%.so bench/$(2)/config.xml $$$$(TEST_SIGNING_KEY)
	@$$(SGX_SIGN) sign -key $$(TEST_SIGNING_KEY) -config $$(word 2,$$^) -enclave $$< -out $$@ >/dev/null
$(BENCH)/$(1)/%.p.signed.so: $(BENCH)/$(1)/%.so bench/$(2)/config.xml $$$$(TEST_SIGNING_KEY)
	@sed 's|</EnclaveConfiguration>|<IsolationMode>p</IsolationMode>&|' $$(word 2,$$^) >$$@.xml
	@$$(SGX_SIGN) sign -key $$(TEST_SIGNING_KEY) -config $$@.xml -enclave $$< -out $$@ >/dev/null
endef
bench_calls_libraries := $(bench_with_workers)
$(foreach name,calls memory scale workloads,$(eval $(call bench_program,$(name),$(name),)))
$(eval $(call bench_program,simulation/calls,calls,_sim))

$(BENCH)/memory/pageable.signed.so: $(BENCH)/memory/enclave.so bench/memory/config.xml $$(TEST_SIGNING_KEY)
	@sed 's|</EnclaveConfiguration>|<Resident>0</Resident>&|' $(word 2,$^) >$@.xml
	@$(SGX_SIGN) sign -key $(TEST_SIGNING_KEY) -config $@.xml -enclave $< -out $@ >/dev/null

$(BENCH)/scale/%M.so: bench/scale/enclave.c $(BENCH)/scale/scale_t.c
	@$(call bench_link_enclave,,-DMEBIBYTES=$*)

$(BENCH_SQLITE)/sqlite3.o: example-sqlite ;
$(BENCH)/workloads/%.o: bench/workloads/%.c bench/workloads/workloads.h $(BENCH_SQLITE)/sqlite3.o
	@mkdir -p $(@D)
	@$(CC) $(BENCH_TRUSTED) -I$(BENCH_SQLITE) -c -o $@ $<
$(BENCH)/workloads/app $(BENCH)/workloads/enclave.so: $(BENCH_SQLITE)/sqlite3.o \
	$(BENCH)/workloads/kernels.o $(BENCH)/workloads/ycsb.o

$(BENCH)/linux/app: $(wildcard bench/linux/*) $(BENCH_METER)
$(BENCH)/run/app: $(addprefix bench/run/,app.c client.c client.h) $(BENCH_METER)
$(BENCH)/run/worker: bench/run/worker.c $(wildcard bench/linux/work.*) tests/programs/harness.h
$(addprefix $(BENCH)/,linux/app run/app run/worker): $$(SDK_HEADERS)
	@mkdir -p $(@D)
	@$(CC) $(BENCH_FLAGS) -D_GNU_SOURCE -o $@ $(filter %.c,$^)

$(BENCH)/linux/sample.i: bench/workloads/kernels.c bench/workloads/workloads.h
	@mkdir -p $(@D)
	@$(CC) -E -o $@ $<

$(BENCH)/qemu_plugin-%.so: bench/qemu_plugin.c bench/markers.h
	@mkdir -p $(@D)
	@$(CC) $(BENCH_FLAGS) -DINTERFACE=$* -shared -fpic -o $@ $<

$(BENCH)/measure.sh $(BENCH)/run/measure.sh $(BENCH)/run/postgres.sh: $(BENCH)/%: bench/%
	@install -D $< $@

$(BENCH)/run/postgres/postgres.motte: bench/run/build-applications.sh $(wildcard bench/run/postgres[-.]*) \
		$(DEPS)/example-roots/postgres/etc/hosts $$(APPLICATION_BUILDER)
	@PATH=$(BUILD)/bin:$$PATH $< $(DEPS)/example-roots/postgres $(TEST_SIGNING_KEY) $(BENCH)/run
