/* Writes a quote to standard output. Its report data is the first 64 bytes of standard input. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    char data[64] = {0}, piece[4096];
    if (!fread(data, 1, sizeof data, stdin))
        errx(1, "give a nonce on standard input");

    int file = open("/dev/attestation/user_report_data", O_WRONLY);
    if (file < 0 || write(file, data, sizeof data) != sizeof data || close(file))
        err(1, "cannot set the report data");

    ssize_t size = -1;
    file = open("/dev/attestation/quote", O_RDONLY);
    while (file >= 0 && (size = read(file, piece, sizeof piece)) > 0)
        fwrite(piece, 1, size, stdout);
    if (size < 0 || fflush(stdout) || ferror(stdout))
        err(1, "cannot copy the quote");
    return 0;
}
