#include "../check.h"

void copy_on_write(void), mappings(void), shootdown(void);
void threads(void), preemption(void), execution(void), job_control(void);
void faults(void), handlers(void);
void descriptors(void), system_v(void);
