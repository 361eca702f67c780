/* Preloaded into penstock. It leaves an empty file in $SYNC_MARKS for each file whose content was
   synced, and one for each name that a folder had when it was synced. Empty files, since the
   process may be under a limit on file sizes. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void mark(const char *kind, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s", getenv("SYNC_MARKS"), kind, name);
    close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

int fsync(int file) {
    char link[64], path[PATH_MAX] = {0};
    int result = syscall(SYS_fsync, file);
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (result != 0 || readlink(link, path, sizeof path - 1) <= 0) return result;
    DIR *folder = opendir(path);
    if (!folder) {
        mark("content", strrchr(path, '/') + 1);
        return result;
    }
    for (struct dirent *entry; (entry = readdir(folder));) mark("name", entry->d_name);
    closedir(folder);
    return result;
}
