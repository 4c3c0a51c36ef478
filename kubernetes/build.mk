# The device plugin's image; docs/kubernetes.md describes it.

PLUGIN_ROOT := $(BUILD)/kubernetes/root
PLUGIN_IMAGE := $(BUILD)/kubernetes/motte-device-plugin.tar

.PHONY: kubernetes
kubernetes: $(PLUGIN_IMAGE)
	@echo $<

# Linked statically, so that the image needs no other file.
$(PLUGIN_ROOT)/motte-device-plugin: FORCE
	@cargo rustc --quiet --release --package motte-device-plugin --bin motte-device-plugin -- \
		-C target-feature=+crt-static -C strip=symbols
	@install -D --compare $(CARGO_TARGET_DIR)/release/motte-device-plugin $@

$(PLUGIN_IMAGE): $(PLUGIN_ROOT)/motte-device-plugin kubernetes/motte.yaml kubernetes/image.sh LICENSE
	@install -m 644 LICENSE $(PLUGIN_ROOT)/copyright
	@install -m 644 /usr/share/doc/libc6-dev/copyright $(PLUGIN_ROOT)/copyright.glibc
	@kubernetes/image.sh $$(sed -n 's/^ *image: //p' kubernetes/motte.yaml) $(PLUGIN_ROOT) /motte-device-plugin $@
