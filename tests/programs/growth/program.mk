growth.enclave_libraries := -lsgx_pthread
growth.in_simulation := ./app simulated
