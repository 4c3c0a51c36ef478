privileged.in_simulation := ./app unavailable

PRIVILEGED_WORK := $(PROGRAM_WORK)/privileged
PRIVILEGED_RUSTC := rustc --edition 2024 -O -C panic=abort -Dwarnings
privileged.enclave_libraries := $(PRIVILEGED_WORK)/checks.a

$(PRIVILEGED_WORK)/enclave.so $(PRIVILEGED_WORK)/enclave_sim.so: $(PRIVILEGED_WORK)/checks.a

$(PRIVILEGED_WORK)/checks.a: tests/programs/privileged/enclave_checks.rs sdk/rust/privileged/src/lib.rs
	@mkdir -p $(@D)
	@$(PRIVILEGED_RUSTC) --crate-type rlib --crate-name motte_privileged --out-dir $(@D) $(word 2,$^)
	@$(PRIVILEGED_RUSTC) --crate-type staticlib -C lto -L $(@D) --extern motte_privileged -o $@ $<
