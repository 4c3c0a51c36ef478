#include "scale_t.h"

#ifdef MEBIBYTES
/* Part of the image, so all of it is measured. */
__attribute__((used, retain)) static char ballast[(size_t)MEBIBYTES << 20];
#endif

void empty(void) {}
