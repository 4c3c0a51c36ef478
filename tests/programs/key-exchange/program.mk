key-exchange.enclave_libraries := -lsgx_tkey_exchange
key-exchange.app_libraries = -lsgx_ukey_exchange -lcrypto \
	-lsgx_quote_ex$(if $(findstring /simulation-tests/,$@),_sim)

$(BUILD)/system-tests/key-exchange/app: | $(SDK)/lib64/libsgx_quote_ex.so
$(BUILD)/simulation-tests/key-exchange/app: | $(SDK)/lib64/libsgx_quote_ex_sim.so
