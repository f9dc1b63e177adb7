// The least that a durable submit can do: write one file, sync it, rename it, start the job, and sync the folder.
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

// Usage: durable FOLDER COMMAND [ARG]...
int main(int argc, char **argv) {
    static char job[2500];
    char draft[64], name[64];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(draft, sizeof draft, "%ld.%ld.tmp", now.tv_sec, now.tv_nsec);
    snprintf(name, sizeof name, "%ld.%ld", now.tv_sec, now.tv_nsec);
    int folder = argc > 2 ? open(argv[1], O_RDONLY) : -1;
    int file = openat(folder, draft, O_WRONLY | O_CREAT, 0600);
    if (write(file, job, sizeof job) < 0 || fsync(file) || renameat(folder, draft, folder, name)) return 1;
    if (fork() == 0) {
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    return fsync(folder) != 0;
}
