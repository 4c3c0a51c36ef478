// SPDX-License-Identifier: MIT OR GPL-2.0
/* Calls to the running monitor. */
#include <asm/processor.h>

#include "motte.h"

static bool use_vmcall;

/* On a CPU that is under the monitor. */
void motte_choose_gate(void)
{
	use_vmcall = cpuid_eax(MOTTE_CPUID_LEAF) == MOTTE_GATE_VMCALL;
}

u64 motte_hypercall(enum motte_call call, u64 first, u64 second, u64 third)
{
	u64 result = call;

	if (use_vmcall)
		asm volatile("vmcall" : "+a"(result) : "D"(first), "S"(second), "d"(third) : "memory");
	else
		asm volatile("vmmcall" : "+a"(result) : "D"(first), "S"(second), "d"(third) : "memory");
	return result;
}

/* The monitor never waits for an enclave that another CPU is working on; this does. */
u64 motte_request(enum motte_call call, u64 first, u64 second, u64 third)
{
	u64 result;

	while ((result = motte_hypercall(call, first, second, third)) == MOTTE_ERROR_BUSY)
		cond_resched();
	return result;
}
