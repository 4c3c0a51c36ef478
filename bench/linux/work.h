/* What a kernel does for a process, so many times. */
#ifndef WORK_H
#define WORK_H

void system_calls(unsigned rounds);
void forks(unsigned rounds);
void page_faults(unsigned rounds);
void pipe_transfers(unsigned rounds);
void context_switches(unsigned rounds);

#endif
