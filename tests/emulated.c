// Criterion runs each test by executing its own binary again. The kernel cannot run an aarch64
// binary on another processor unless root has registered an emulator, so this names one.
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int execve(const char *path, char *const argv[],
                                                  char *const envp[]) {
  enum { MOST_WORDS = 64 };
  const char *words[MOST_WORDS + 1] = {"env", "qemu-aarch64", path};
  for (int from = 1, to = 3; argv[from] && to < MOST_WORDS; from++, to++)
    words[to] = argv[from];
  return (int)syscall(SYS_execve, "/usr/bin/env", words, envp);
}
