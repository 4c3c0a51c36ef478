/* /dev/attestation, as a program sees it. */
#include <sys/stat.h>

#include "check.h"

enum { DATA = 64, TARGET_INFO = 512, REPORT = 432, QUOTE_HEADER = 48, DATA_IN_REPORT = 320, MRENCLAVE_IN_REPORT = 64 };

static ssize_t put(const char *name, const void *bytes, size_t size)
{
    const int file = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(file >= 0);
    const ssize_t count = write(file, bytes, size);
    close(file);
    return count;
}

static ssize_t get(const char *name, char bytes[8192])
{
    const int file = open(name, O_RDONLY);
    CHECK(file >= 0);
    const ssize_t count = read(file, bytes, 8192);
    close(file);
    return count;
}

static void say(const char *text)
{
    CHECK(put("user_report_data", text, strlen(text)) == (ssize_t)strlen(text));
}

static int quote_says(const char *text)
{
    char quote[8192], expected[DATA] = "";
    memcpy(expected, text, strlen(text));
    CHECK(get("quote", quote) > QUOTE_HEADER + REPORT);
    return !memcmp(quote + QUOTE_HEADER + DATA_IN_REPORT, expected, DATA);
}

#define IN_CHILD(...) \
    do { \
        const pid_t child = fork(); \
        if (!child) { \
            __VA_ARGS__; \
            _exit(0); \
        } \
        CHECK(status_of(child) == 0); \
    } while (0)

/* As in a shell, where one child writes and another reads. */
static void data_passes_between_commands(void)
{
    CHECK(quote_says(""));
    IN_CHILD(say("a longer text"));
    IN_CHILD(CHECK(quote_says("a longer text")));
    IN_CHILD(IN_CHILD(say("short")));
    IN_CHILD(say("a subshell's"); IN_CHILD(CHECK(quote_says("a subshell's"))));
    IN_CHILD(CHECK(quote_says("short")));
}

static void no_process_comes_between_a_write_and_its_quote(void)
{
    say("parent");
    IN_CHILD(say("first"); CHECK(quote_says("first")));
    IN_CHILD(say("second"));
    CHECK(quote_says("parent"));
}

static void too_much_data_changes_nothing(void)
{
    const char bytes[DATA + 1] = "long";
    say("kept");
    CHECK(put("user_report_data", bytes, sizeof bytes) < 0 && errno == EFBIG);
    CHECK(quote_says("kept"));
    CHECK(put("user_report_data", bytes, DATA) == DATA && quote_says("long"));
}

static void a_report_is_for_its_target(void)
{
    char own[8192], first[8192], second[8192];
    say("local");
    CHECK(get("my_target_info", own) == TARGET_INFO && get("report", first) == REPORT);
    CHECK(put("target_info", own, TARGET_INFO) == TARGET_INFO && get("report", second) == REPORT);
    CHECK(!strcmp(second + DATA_IN_REPORT, "local") && !memcmp(second + MRENCLAVE_IN_REPORT, own, 32));
    CHECK(!memcmp(first, second, REPORT - 16) && memcmp(first, second, REPORT));
    CHECK(get("attestation_type", own) == 4 && !memcmp(own, "dcap", 4));
}

static void other_users_cannot_speak(void)
{
    struct stat status;
    CHECK(stat("user_report_data", &status) == 0 && status.st_uid == getuid() && (status.st_mode & 0777) == 0600);
    if (getuid() == 0)
        IN_CHILD(CHECK(setuid(9) == 0 && open("user_report_data", O_WRONLY) < 0 && errno == EACCES));
}

int main(void)
{
    CHECK(chdir("/dev/attestation") == 0);
    data_passes_between_commands();
    no_process_comes_between_a_write_and_its_quote();
    too_much_data_changes_nothing();
    a_report_is_for_its_target();
    other_users_cannot_speak();
    puts("/dev/attestation passed");
}
