calls.in_simulation := ./app && MOTTE_HOST_MEMORY=buffer ./app && \
	$(CURDIR)/tests/programs/calls/debug.sh $(SDK)
simulate-calls: $(SGX_GDB)
