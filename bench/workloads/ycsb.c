/*
 * YCSB's workload A on a database in memory: records of ten fields of 100 bytes, chosen by a
 * scrambled Zipfian distribution. Half of the operations read a record, and half update a field.
 */
#include <math.h>
#include <stdlib.h>

#include "sqlite3.h"
#include "workloads.h"

enum { RECORDS = 5000, FIELDS = 10, FIELD_SIZE = 100 };
#define SKEW 0.99

static sqlite3 *database;
static sqlite3_stmt *reader, *updaters[FIELDS];
/* The weight of the ranks up to each. */
static double weights[RECORDS];

/* The clock and the files are left out: nothing here asks for them. */
int sqlite3_os_init(void)
{
    static sqlite3_vfs vfs = {.iVersion = 1, .szOsFile = sizeof(sqlite3_file), .mxPathname = 64, .zName = "none"};
    return sqlite3_vfs_register(&vfs, 1);
}

int sqlite3_os_end(void)
{
    return SQLITE_OK;
}

static void require(int condition)
{
    if (!condition)
        abort();
}

static sqlite3_stmt *compile(const char *sql)
{
    sqlite3_stmt *statement;
    require(sqlite3_prepare_v2(database, sql, -1, &statement, NULL) == SQLITE_OK);
    return statement;
}

static void bind_key(sqlite3_stmt *statement, uint64_t rank)
{
    char key[32];
    sqlite3_snprintf(sizeof key, key, "user%llu", rank * 0x9e3779b97f4a7c15ULL);
    sqlite3_bind_text(statement, 1, key, -1, SQLITE_TRANSIENT);
}

static void write_record(sqlite3_stmt *statement, uint64_t rank, uint64_t *state)
{
    uint32_t value[FIELD_SIZE / 4];
    for (size_t word = 0; word < FIELD_SIZE / 4; word++)
        value[word] = next_random(state);
    bind_key(statement, rank);
    sqlite3_bind_blob(statement, 2, value, sizeof value, SQLITE_TRANSIENT);
    require(sqlite3_step(statement) == SQLITE_DONE && sqlite3_changes(database) == 1);
    sqlite3_reset(statement);
}

static uint64_t read_record(uint64_t rank)
{
    uint64_t sum = 0;
    bind_key(reader, rank);
    require(sqlite3_step(reader) == SQLITE_ROW);
    for (int field = 1; field <= FIELDS; field++)
        sum += *(const uint8_t *)sqlite3_column_blob(reader, field);
    sqlite3_reset(reader);
    return sum;
}

static void load(void)
{
    static const char table[] = "CREATE TABLE records(key TEXT PRIMARY KEY, f0, f1, f2, f3, f4, f5, f6, f7, f8, f9)";
    uint64_t state = 2;
    require(sqlite3_open(":memory:", &database) == SQLITE_OK);
    require(sqlite3_exec(database, table, NULL, NULL, NULL) == SQLITE_OK);
    sqlite3_stmt *inserter = compile("INSERT INTO records VALUES(?1, ?2, ?2, ?2, ?2, ?2, ?2, ?2, ?2, ?2, ?2)");
    for (size_t rank = 0; rank < RECORDS; rank++) {
        write_record(inserter, rank, &state);
        weights[rank] = (rank ? weights[rank - 1] : 0) + pow(rank + 1, -SKEW);
    }
    sqlite3_finalize(inserter);
    reader = compile("SELECT * FROM records WHERE key = ?1");
    for (int field = 0; field < FIELDS; field++) {
        char sql[64];
        updaters[field] = compile(sqlite3_snprintf(sizeof sql, sql, "UPDATE records SET f%d = ?2 WHERE key = ?1", field));
    }
}

static uint64_t choose_rank(uint64_t *state)
{
    const double point = next_random(state) / 0x1p32 * weights[RECORDS - 1];
    size_t low = 0, high = RECORDS - 1;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (weights[middle] < point)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint64_t ycsb_a(unsigned rounds)
{
    uint64_t state = 1, sum = 0;
    if (!database)
        load();
    while (rounds--) {
        const uint64_t rank = choose_rank(&state);
        if (next_random(&state) % 2)
            sum = sum * 31 + read_record(rank);
        else
            write_record(updaters[next_random(&state) % FIELDS], rank, &state);
    }
    return sum;
}
