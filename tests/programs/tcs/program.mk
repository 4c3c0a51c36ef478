tcs.enclave_libraries := -lsgx_pthread
tcs.in_simulation := ./app && MOTTE_HOST_MEMORY=buffer ./app
