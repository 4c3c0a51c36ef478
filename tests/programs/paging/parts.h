/* Each thread of an enclave has a part of its heap to itself. */
#define PARTS 2
