// `tonga plan` needs PyTorch and transformers, so the user's Python runs it from the package.
#include "runtime/cli/cli.h"
#include "runtime/errors.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Its first argument is where a build folder keeps the package, for want of an installed one.
static const char LAUNCHER[] =
    "import sys\n"
    "sys.path.insert(0, sys.argv.pop(1))\n"
    "try:\n"
    "    from tonga.__main__ import main\n"
    "except ImportError as error:\n"
    "    sys.exit(f'tonga: error " NCC_MISSING_PACKAGE ": plan cannot import the package in '\n"
    "             f'{sys.executable} ({error}); pip install \".[plan]\" from its source')\n"
    "sys.exit(main())\n";

void run_plan(Context *context, int count, char **words) {
  char own_path[PATH_MAX] = "";
  if (!realpath("/proc/self/exe", own_path))
    fail(context, NULL, NCC_CANNOT_READ, "cannot find this command's file: %s", strerror(errno));
  // With -P, a file in the current folder cannot stand in for a module.
  const char *start[] = {"python3", "-P", "-c", LAUNCHER, path_beside(context, own_path, "python")};
  char **command = NEW_ARRAY(context, char *, COUNT_OF(start) + count);
  memcpy((void *)command, (const void *)start, sizeof start);
  memcpy((void *)(command + COUNT_OF(start)), (void *)(words + 1), (count - 1) * sizeof *words);
  execvp(*command, command);
  fail(context, NULL, NCC_MISSING_PACKAGE, "plan needs python3 on PATH: %s", strerror(errno));
}
