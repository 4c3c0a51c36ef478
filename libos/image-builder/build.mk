# The image builder's time and memory, on large and on hostile sources. It needs 4 GiB of disk, and 1.2 million inodes.

.PHONY: test-image-scale
test-image-scale:
	@cargo run --quiet --locked --release --package libos-image-builder --example scale -- $(BUILD)
