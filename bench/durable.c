// The least that a durable submit can do: write one file, sync it, rename it, start the job, and sync the folder.
// With -DSPOOL the job is a folder of three files, as in btrun's spool.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static char job[2500];

static int write_draft(int folder, const char *draft) {
#ifdef SPOOL
    const char *names[] = {"job.json", "job.btq", "launch"};
    int inner = mkdirat(folder, draft, 0700) ? -1 : openat(folder, draft, O_RDONLY), files[3];
    for (int n = 0; n < 3; n++) {
        files[n] = openat(inner, names[n], O_WRONLY | O_CREAT, 0600);
        if (write(files[n], job, sizeof job / 3) < 0) return 1;
    }
    for (int n = 0; n < 3; n++) sync_file_range(files[n], 0, 0, SYNC_FILE_RANGE_WRITE);
    return fsync(files[0]) || fsync(files[1]) || fsync(files[2]) || fsync(inner);
#else
    int file = openat(folder, draft, O_WRONLY | O_CREAT, 0600);
    return write(file, job, sizeof job) < 0 || fsync(file);
#endif
}

// Usage: durable FOLDER COMMAND [ARG]...
int main(int argc, char **argv) {
    char draft[64], name[64];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(draft, sizeof draft, "%ld.%ld.tmp", now.tv_sec, now.tv_nsec);
    snprintf(name, sizeof name, "%ld.%ld", now.tv_sec, now.tv_nsec);
    int folder = argc > 2 ? open(argv[1], O_RDONLY) : -1;
    if (write_draft(folder, draft) || renameat(folder, draft, folder, name)) return 1;
    if (fork() == 0) {
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    return fsync(folder) != 0;
}
