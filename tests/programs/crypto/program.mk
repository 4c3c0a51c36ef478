WYCHEPROOF := $(BUILD)/system-tests/crypto/wycheproof.txt
SYSTEM_TEST_FILES += $(WYCHEPROOF)
program-crypto simulate-crypto: $(WYCHEPROOF)

$(WYCHEPROOF): tests/crypto-vectors/Cargo.toml tests/crypto-vectors/src/main.rs
	@mkdir -p $(@D)
	@cargo run -q --locked -p motte-crypto-vectors >$@

crypto.in_simulation := cat vectors.txt $(WYCHEPROOF) | ./app vectors 1 && ./app interface && ./app keygen 256

.PHONY: bench-crypto
bench-crypto: $(addprefix $(BUILD)/simulation-tests/crypto/,app enclave.signed.so)
	@tests/programs/crypto/speed.sh $<
