/* One check for each kind of fault that the outside suites have found. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "check.h"

static time_t modification_time(int file)
{
    struct stat status;
    CHECK(fstat(file, &status) == 0);
    return status.st_mtime;
}

static void mapped_write_dates_file(void)
{
    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
    const int file = memfd_create("file", 0);
    CHECK(ftruncate(file, PAGE) == 0 && futimens(file, long_ago) == 0);
    char *const shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char *const private = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(shared != MAP_FAILED && private != MAP_FAILED);
    write_at(private);
    CHECK(modification_time(file) == 1);
    write_at(shared);
    CHECK(modification_time(file) > 1);
}

static void udp_lite_has_own_ports(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *const name = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    const int plain = socket(AF_INET, SOCK_DGRAM, 0), lite = socket(AF_INET, SOCK_DGRAM, IPPROTO_UDPLITE);
    CHECK(bind(plain, name, size) == 0 && getsockname(plain, name, &size) == 0 && bind(lite, name, size) == 0);
    char byte;
    CHECK(sendto(lite, "l", 1, 0, name, size) == 1 && sendto(plain, "p", 1, 0, name, size) == 1);
    CHECK(recv(plain, &byte, 1, 0) == 1 && byte == 'p');
    CHECK(recv(lite, &byte, 1, 0) == 1 && byte == 'l');
}

static void splicing_refuses_unknown_flags(void)
{
    int from[2], to[2];
    CHECK(pipe(from) == 0 && pipe(to) == 0 && write(from[1], "x", 1) == 1);
    CHECK(tee(from[0], to[1], 1, ~0u) == -1 && errno == EINVAL);
    CHECK(splice(from[0], NULL, to[1], NULL, 1, ~0u) == -1 && errno == EINVAL);
    CHECK(tee(from[0], to[1], 1, SPLICE_F_MORE) == 1);
}

#define RUN(check) (check(), puts(#check))

int main(void)
{
    RUN(mapped_write_dates_file);
    RUN(udp_lite_has_own_ports);
    RUN(splicing_refuses_unknown_flags);
    return 0;
}
