/* A client of the AESM socket, whose protobuf is written by hand. */
#pragma once

#include <sgx_uae_quote_ex.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "harness.h"

/* The room is Gramine's. */
enum { AESM_INIT_QUOTE = 15, AESM_GET_QUOTE = 17, AESM_INVALID_REPORT = 47, AESM_QUOTE_ROOM = 8192 };

struct message {
    uint32_t size;
    uint8_t bytes[2 * AESM_QUOTE_ROOM];
};

static void put_varint(struct message *message, uint32_t value)
{
    for (; value >= 128; value >>= 7)
        message->bytes[message->size++] = (uint8_t)(value | 128);
    message->bytes[message->size++] = (uint8_t)value;
}

static void put_bytes(struct message *message, uint32_t field, const void *bytes, uint32_t size)
{
    put_varint(message, field << 3 | 2);
    put_varint(message, size);
    memcpy(message->bytes + message->size, bytes, size);
    message->size += size;
}

static uint32_t take_varint(const uint8_t **at)
{
    const uint8_t byte = *(*at)++;
    return byte < 128 ? byte : (byte & 127u) | take_varint(at) << 7;
}

/* Returns the field's size. */
static uint32_t take_bytes(const uint8_t **at, uint32_t field, void *to, uint32_t room)
{
    CHECK_EQUAL(take_varint(at), field << 3 | 2);
    const uint32_t size = take_varint(at);
    CHECK(size <= room);
    memcpy(to, *at, size);
    *at += size;
    return size;
}

/* Returns the error code, and leaves `at` behind it in a response that lasts until the next. */
static uint32_t aesm_ask(uint32_t kind, const struct message *question, const uint8_t **at)
{
    static struct message frame;
    const struct sockaddr_un address = {AF_UNIX, "/var/run/aesmd/aesm.socket"};
    const int stream = socket(AF_UNIX, SOCK_STREAM, 0);
    frame.size = 0;
    put_bytes(&frame, kind, question->bytes, question->size);
    CHECK(connect(stream, (const void *)&address, sizeof address) == 0);
    CHECK_EQUAL(write(stream, &frame, 4 + frame.size), 4 + frame.size);
    const ssize_t received = recv(stream, &frame, sizeof frame, MSG_WAITALL);
    CHECK(received == 4 + frame.size && close(stream) == 0);
    *at = frame.bytes;
    CHECK_EQUAL(take_varint(at), kind << 3 | 2);
    take_varint(at);
    CHECK_EQUAL(take_varint(at), 1 << 3);
    return take_varint(at);
}

static uint32_t aesm_target(sgx_target_info_t *target)
{
    const uint8_t *at;
    const uint32_t code = aesm_ask(AESM_INIT_QUOTE, &(struct message){0}, &at);
    CHECK(code || take_bytes(&at, 2, target, sizeof *target) == sizeof *target);
    return code;
}

static uint32_t aesm_quote(const sgx_report_t *report, sgx_qe_report_info_t *info, uint8_t *quote,
                           uint32_t *size)
{
    struct message question = {0};
    const uint8_t *at;
    put_bytes(&question, 1, report, sizeof *report);
    put_bytes(&question, 3, info, sizeof *info);
    put_varint(&question, 4 << 3);
    put_varint(&question, AESM_QUOTE_ROOM);
    const uint32_t code = aesm_ask(AESM_GET_QUOTE, &question, &at);
    if (!code) {
        *size = take_bytes(&at, 2, quote, AESM_QUOTE_ROOM);
        CHECK_EQUAL(take_bytes(&at, 3, info, sizeof *info), sizeof *info);
    }
    return code;
}
