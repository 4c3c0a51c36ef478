# make && motte vm -- ./app '6*7' '1/0' '@s'
ENCLAVE_LDFLAGS := -Wl,-T,Enclave/parser.ld
include ../hello/Makefile

# Ring 3 reaches neither the stack protector's canary nor the C library.
$(OBJ)/Enclave/parser.c.o: SIDE_FLAGS += -fno-stack-protector -ffreestanding
$(OBJ)/enclave.so: Enclave/parser.ld
