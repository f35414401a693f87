#include "support/host_memory.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/numeric.h"

// One part in this many of a limit is left for page tables, stacks and the libraries' own heaps.
enum { HEADROOM_SHARE = 32 };

// The files of one version of cgroups. Cached files are not counted as used: the kernel drops them.
typedef struct Hierarchy {
  const char *mount, *limit;
  const char *anonymous, *shared; // how their lines in memory.stat start
} Hierarchy;

static const Hierarchy V1 = {"/memory", "memory.limit_in_bytes", "total_rss ", "total_shmem "};
static const Hierarchy V2 = {"", "memory.max", "anon ", "shmem "};

// The number after `key` on the first line that starts with it, or -1.
static int64_t read_number(const char *folder, const char *name, const char *key) {
  char path[2 * PATH_MAX], line[256];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file)
    return -1;
  bool is_found = false;
  while (!is_found && fgets(line, sizeof line, file))
    is_found = !strncmp(line, key, strlen(key));
  (void)fclose(file);
  char *digits = line + strlen(key), *end = digits;
  int64_t number = is_found ? strtoll(digits, &end, 10) : 0;
  return end == digits ? -1 : number;
}

static int64_t available_in(const Hierarchy *hierarchy, const char *folder) {
  int64_t limit = read_number(folder, hierarchy->limit, "");
  if (limit < 0 || limit > INT64_MAX / 2) // no limit is "max", or in v1 a huge number
    return INT64_MAX;
  int64_t used = max64(0, read_number(folder, "memory.stat", hierarchy->anonymous)) +
                 max64(0, read_number(folder, "memory.stat", hierarchy->shared));
  return max64(0, limit - limit / HEADROOM_SHARE - used);
}

// Every ancestor's limit holds too. A container may see its own group as the root of the mount.
static int64_t available_under(const Hierarchy *hierarchy, const char *mounts, char *group) {
  int64_t least = INT64_MAX;
  for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
    *end = '\0';
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s", mounts, hierarchy->mount, group);
    least = min64(least, available_in(hierarchy, folder));
  }
  return least;
}

int64_t cgroup_memory_available(const char *membership, const char *mounts) {
  FILE *file = fopen(membership, "re");
  if (!file)
    return INT64_MAX;
  int64_t least = INT64_MAX;
  for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
    char *group = line; // each line is "id:controllers:group"
    strsep(&group, ":");
    const char *controllers = strsep(&group, ":");
    if (group && (!*controllers || strstr(controllers, "memory")))
      least = min64(least, available_under(*controllers ? &V1 : &V2, mounts, group));
  }
  (void)fclose(file);
  return least;
}

int64_t host_memory_available(void) {
  return min64(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
               cgroup_memory_available("/proc/self/cgroup", "/sys/fs/cgroup"));
}
