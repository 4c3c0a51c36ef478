/* NOPs that tell the QEMU plugin where an experiment starts and ends, by their displacement. */
#ifndef MARKERS_H
#define MARKERS_H

#define MARKER_START 0x4d6f7430
#define MARKER_END 0x4d6f7431
#define MARK(marker) __asm__ volatile("nopl %c0(%%rax)" : : "i"(marker) : "memory")

#endif
