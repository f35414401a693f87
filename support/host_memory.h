// How much memory this process may take before the kernel kills it.
#pragma once

#include <stdint.h>

// The computer's memory, or what its container has left if that is less.
int64_t host_memory_available(void);

// What the tightest of the process's control groups has left, or INT64_MAX if none has a limit.
// `membership` is the path of /proc/self/cgroup, and `mounts` that of /sys/fs/cgroup.
int64_t cgroup_memory_available(const char *membership, const char *mounts);
