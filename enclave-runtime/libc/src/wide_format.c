/* vswprintf on top of snprintf. musl's goes through the locale and a FILE. */
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

struct output {
    wchar_t *next, *last; /* `last` is kept for the terminator */
    bool failed;
};

struct conversion {
    char flags[8];
    int width, precision; /* a negative width pads on the right */
    char size;            /* 0, 'H' for hh, 'h', 'l' for every 64-bit size, or 'L' */
    wchar_t kind;
};

static void put(struct output *out, wchar_t character)
{
    if (out->next < out->last)
        *out->next++ = character;
    else
        out->failed = true;
}

static int parse_number(const wchar_t **format, va_list *args)
{
    if (**format == '*') {
        ++*format;
        return va_arg(*args, int);
    }
    long value = 0;
    for (; **format >= '0' && **format <= '9'; ++*format)
        if ((value = value * 10 + (**format - '0')) > INT_MAX)
            value = INT_MAX;
    return (int)value;
}

static struct conversion parse(const wchar_t **format, va_list *args)
{
    struct conversion c = {.precision = -1};
    for (; **format && wcschr(L"-+ #0", **format); ++*format)
        if (!strchr(c.flags, **format))
            c.flags[strlen(c.flags)] = (char)**format;
    c.width = parse_number(format, args);
    if (c.width > 0 && strchr(c.flags, '-'))
        c.width = -c.width;
    if (**format == '.') {
        ++*format;
        c.precision = parse_number(format, args);
    }
    for (; **format && wcschr(L"hlLjzt", **format); ++*format) {
        if (**format == 'h')
            c.size = c.size == 'h' ? 'H' : 'h';
        else
            c.size = **format == 'L' ? 'L' : 'l';
    }
    if ((c.kind = **format))
        ++*format;
    return c;
}

static void put_text(struct output *out, int width, const void *text, bool wide, size_t length)
{
    for (long n = width; n > (long)length && !out->failed; n--)
        put(out, ' ');
    for (size_t i = 0; i < length && !out->failed; i++)
        put(out, wide ? ((const wchar_t *)text)[i] : ((const unsigned char *)text)[i]);
    for (long n = -(long)width; n > (long)length && !out->failed; n--)
        put(out, ' ');
}

static void put_string(struct output *out, const struct conversion *c, const void *text)
{
    bool wide = text && (c->size == 'l' || c->kind == 'S');
    size_t limit = c->precision < 0 ? INT_MAX : c->precision, length = 0;
    if (!text)
        text = "(null)";
    while (length < limit && (wide ? ((const wchar_t *)text)[length] : ((const char *)text)[length]))
        length++;
    put_text(out, c->width, text, wide, length);
}

/* Formats into the destination as bytes, then widens them in place, last first. */
static void put_number(struct output *out, const struct conversion *c, va_list *args)
{
    char format[16], *bytes = (char *)out->next;
    size_t room = out->last - out->next;
    bool real = wcschr(L"aAeEfFgG", c->kind);
    const char size[] = {c->size == 'H' ? 'h' : c->size, c->size == 'H' ? 'h' : 0, 0};
    snprintf(format, sizeof format, "%%%s*.*%s%c", c->flags, size, (char)c->kind);

#define PRINT(type) snprintf(bytes, room + 1, format, c->width, c->precision, va_arg(*args, type))
    int length = real ? (c->size == 'L' ? PRINT(long double) : PRINT(double))
                      : (c->size == 'l' || c->kind == 'p' ? PRINT(long) : PRINT(int));
    out->failed = length < 0 || (size_t)length > room;
    size_t stored = length < 0 ? 0 : out->failed ? room : (size_t)length;
    for (size_t i = stored; i--;)
        out->next[i] = bytes[i];
    out->next += stored;
}

static void convert(struct output *out, const struct conversion *c, va_list *args)
{
    if (c->kind == '%') {
        put(out, '%');
    } else if (c->kind == 's' || c->kind == 'S') {
        put_string(out, c, va_arg(*args, const void *));
    } else if (c->kind == 'c' || c->kind == 'C') {
        wchar_t character = va_arg(*args, int);
        put_text(out, c->width, &character, c->size == 'l' || c->kind == 'C', 1);
    } else if (c->kind && wcschr(L"diouxXpaAeEfFgG", c->kind)) {
        put_number(out, c, args);
    } else {
        errno = EINVAL;
        out->failed = true;
    }
}

int vswprintf(wchar_t *to, size_t room, const wchar_t *format, va_list arguments)
{
    if (room == 0 || room > INT_MAX) {
        errno = EOVERFLOW;
        return -1;
    }
    struct output out = {to, to + room - 1, false};
    va_list args;
    va_copy(args, arguments);
    while (*format && !out.failed) {
        if (*format++ == '%') {
            struct conversion c = parse(&format, &args);
            convert(&out, &c, &args);
        } else {
            put(&out, format[-1]);
        }
    }
    va_end(args);
    *out.next = 0;
    return out.failed ? -1 : (int)(out.next - to);
}
