// The least that a durable submit can do: write one file, sync it, rename it and sync the folder.
// With -DSPOOL it takes the steps of docs/spool.md, without parsing or encoding anything.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static char job[2500];

#ifdef SPOOL
static const char DRAFTS[] = "tmp", BUCKET[] = "new/1";

// A draft is named after its host and process. A host may lack a machine id, so failures pass.
static void read_format_and_identity(void) {
    const char *files[] = {"FORMAT", "/etc/machine-id", "/proc/sys/kernel/random/boot_id", "/proc/self/stat"};
    char text[1024];
    struct stat namespace;
    for (int n = 0; n < 4; n++) (void)!read(open(files[n], O_RDONLY), text, sizeof text);
    stat("/proc/self/ns/pid", &namespace);
}

static int list_buckets(void) {
    DIR *buckets = opendir("new");
    while (buckets && readdir(buckets)) {}
    return !buckets;
}

static int write_draft(const char *draft) {
    const char *names[] = {"job.json", "job.btq", "launch"};
    read_format_and_identity();
    int inner = mkdir(draft, 0700) ? -1 : open(draft, O_RDONLY), files[3];
    for (int n = 0; n < 3; n++) {
        files[n] = openat(inner, names[n], O_WRONLY | O_CREAT, 0600);
        if (write(files[n], job, sizeof job / 3) < 0) return 1;
        sync_file_range(files[n], 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    return fsync(files[0]) || fsync(files[1]) || fsync(files[2]) || fsync(inner) || list_buckets();
}
#else
static const char DRAFTS[] = ".", BUCKET[] = ".";

static int write_draft(const char *draft) {
    int file = open(draft, O_WRONLY | O_CREAT, 0600);
    return write(file, job, sizeof job) < 0 || fsync(file);
}
#endif

// Usage: durable FOLDER [COMMAND [ARG]...]
int main(int argc, char **argv) {
    char draft[64], name[64];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(draft, sizeof draft, "%s/%ld.%ld.tmp", DRAFTS, now.tv_sec, now.tv_nsec);
    snprintf(name, sizeof name, "%s/%ld.%ld", BUCKET, now.tv_sec, now.tv_nsec);
    if (argc < 2 || chdir(argv[1]) || write_draft(draft) || rename(draft, name)) return 1;
    if (argc > 2 && fork() == 0) {
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    return fsync(open(BUCKET, O_RDONLY)) != 0;
}
