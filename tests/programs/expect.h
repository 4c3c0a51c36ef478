/* For the enclaves of test programs: an ECALL returns 0, or the line of the check that failed. */
#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return __LINE__;                                                                       \
    } while (0)
