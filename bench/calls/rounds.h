/* Each round of the write barrier has a page to itself. */
enum { ROUNDS = 256 };
