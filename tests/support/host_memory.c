#include "support/host_memory.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// Each test writes a small cgroup tree in a folder of its own.
static char folder[] = "/tmp/tonga-cgroup-XXXXXX";

static void enter_folder(void) { cr_assert(mkdtemp(folder) && chdir(folder) == 0); }

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
  (void)status, (void)type, (void)walk;
  return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

TestSuite(host_memory, .init = enter_folder, .fini = remove_folder);

static void put(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int64_t available(void) { return cgroup_memory_available("membership", "."); }

Test(host_memory, the_tightest_ancestor_counts_and_cached_files_do_not) {
  cr_assert(mkdir("pod", 0700) == 0 && mkdir("pod/job", 0700) == 0);
  put("membership", "0::/pod/job\n");
  put("pod/job/memory.max", "max\n");
  cr_expect_eq(available(), INT64_MAX);
  put("pod/job/memory.max", "6400\n");
  cr_expect_eq(available(), 6200);
  put("pod/memory.max", "3200\n");
  put("pod/memory.stat", "anon_thp 7\nanon 1000\nfile 2000\nshmem 100\n");
  cr_expect_eq(available(), 2000);
}

Test(host_memory, a_v1_container_sees_its_group_as_the_root) {
  cr_assert(mkdir("memory", 0700) == 0);
  put("membership", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n");
  put("memory/memory.limit_in_bytes", "9223372036854771712\n");
  cr_expect_eq(available(), INT64_MAX);
  put("memory/memory.limit_in_bytes", "3200\n");
  put("memory/memory.stat", "rss 5\ntotal_rss 100\n");
  cr_expect_eq(available(), 3000);
}

Test(host_memory, no_cgroups_means_no_limit) { cr_expect_eq(available(), INT64_MAX); }
