switchless.enclave_libraries := -Wl,--whole-archive -lsgx_tswitchless -Wl,--no-whole-archive
switchless.app_libraries := -Wl,--whole-archive -lsgx_uswitchless -Wl,--no-whole-archive
switchless.in_simulation := ./app && MOTTE_HOST_MEMORY=buffer ./app
