switchless.enclave_libraries := -Wl,--whole-archive -lsgx_tswitchless -Wl,--no-whole-archive
switchless.app_libraries := -Wl,--whole-archive -lsgx_uswitchless -Wl,--no-whole-archive
# The runtime reports the crash that the program causes on purpose.
switchless.in_simulation := { ./app && MOTTE_HOST_MEMORY=buffer ./app; } 2>log || { cat log; exit 1; }
