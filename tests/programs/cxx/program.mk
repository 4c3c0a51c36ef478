# Unoptimised code builds faster, and calls the compiled library more.
cxx.enclave_flags := -O0 -g1
