# Pods under a real kubelet on an emulated server; docs/kubernetes.md describes the test.

API_RELAY := $(BUILD)/kubernetes/api-relay

.PHONY: test-kubernetes
.SECONDEXPANSION:
test-kubernetes: all kubernetes program-attestation program-growth $(API_RELAY) $(DEPS)/kubernetes/ready \
		$(BUILD)/services/redis/redis.motte $$(SERVERS)
	@tests/kubernetes/run.sh

$(API_RELAY): tests/kubernetes/src/main.rs
	@cargo build --quiet --release --package motte-api-relay
	@install -D $(CARGO_TARGET_DIR)/release/api-relay $@

$(DEPS)/kubernetes/ready:
	@echo "Fetching Kubernetes"
	@scripts/fetch-kubernetes.sh $(@D)
