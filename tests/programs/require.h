/* For ECALLs that check something inside an enclave, and return 0 or the line that failed. */
#pragma once

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return __LINE__;                                                                       \
    } while (0)
