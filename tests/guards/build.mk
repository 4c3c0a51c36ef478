.PHONY: test-guards
test-guards: system-test-files
	@tests/guards/run.sh $(ROUNDS)
