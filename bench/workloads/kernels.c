/* A CPU-bound suite: branches, memory, floating point and integer arithmetic. */
#include <stddef.h>

#include "workloads.h"

static void sift_down(uint32_t *heap, size_t parent, size_t size)
{
    const uint32_t value = heap[parent];
    for (size_t child; (child = 2 * parent + 1) < size; parent = child) {
        child += child + 1 < size && heap[child + 1] > heap[child];
        if (heap[child] <= value)
            break;
        heap[parent] = heap[child];
    }
    heap[parent] = value;
}

uint64_t heap_sort(unsigned rounds)
{
    enum { SIZE = 1 << 15 };
    static uint32_t heap[SIZE];
    uint64_t state = 1, sum = 0;
    while (rounds--) {
        for (size_t index = 0; index < SIZE; index++)
            heap[index] = next_random(&state);
        for (size_t parent = SIZE / 2; parent--;)
            sift_down(heap, parent, SIZE);
        for (size_t size = SIZE; size--;) {
            sum = sum * 31 + heap[0];
            heap[0] = heap[size];
            sift_down(heap, 0, size);
        }
    }
    return sum;
}

uint64_t sieve(unsigned rounds)
{
    enum { LIMIT = 1 << 20 };
    static uint32_t struck_in[LIMIT], round;
    uint64_t sum = 0;
    while (rounds--) {
        round++;
        for (size_t number = 2; number < LIMIT; number++) {
            if (struck_in[number] == round)
                continue;
            sum += number;
            for (size_t multiple = number * number; multiple < LIMIT; multiple += number)
                struck_in[multiple] = round;
        }
    }
    return sum;
}

uint64_t matrix_product(unsigned rounds)
{
    enum { SIZE = 128 };
    static double left[SIZE][SIZE], right[SIZE][SIZE];
    uint64_t state = 1, sum = 0;
    while (rounds--) {
        for (size_t cell = 0; cell < SIZE * SIZE; cell++) {
            left[cell / SIZE][cell % SIZE] = next_random(&state) / 1e9;
            right[cell / SIZE][cell % SIZE] = next_random(&state) / 1e9;
        }
        for (size_t cell = 0; cell < SIZE * SIZE; cell++) {
            double product = 0;
            for (size_t step = 0; step < SIZE; step++)
                product += left[cell / SIZE][step] * right[step][cell % SIZE];
            sum = sum * 31 + (uint64_t)(product * 1e6);
        }
    }
    return sum;
}

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

uint64_t edit_distance(unsigned rounds)
{
    enum { SIZE = 1000 };
    static uint32_t row[SIZE + 1];
    static uint8_t text[SIZE + 1];
    uint64_t state = 1, sum = 0;
    while (rounds--) {
        for (uint32_t column = 0; column <= SIZE; column++) {
            row[column] = column;
            text[column] = next_random(&state) % 4;
        }
        for (uint32_t line = 1; line <= SIZE; line++) {
            const uint8_t letter = next_random(&state) % 4;
            uint32_t diagonal = row[0]++;
            for (size_t column = 1; column <= SIZE; column++) {
                const uint32_t replaced = diagonal + (text[column] != letter);
                diagonal = row[column];
                row[column] = least(replaced, least(diagonal, row[column - 1]) + 1);
            }
        }
        sum = sum * 31 + row[SIZE];
    }
    return sum;
}
