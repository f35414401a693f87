#include "support/pages.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

// Linux 5.14 has it, and the wheel's headers are older. An older kernel just refuses.
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

struct PageMapper {
  pthread_t thread;
  pid_t process; // a forked child has no such thread
  char *next, *end;
  atomic_bool is_stopped;
};

// A page at a time, since each call keeps the process from changing its mappings.
static void *map_pages(void *data) {
  PageMapper *mapper = data;
  while (!mapper->is_stopped && mapper->end - mapper->next >= HUGE_PAGE &&
         !madvise(mapper->next, HUGE_PAGE, MADV_POPULATE_WRITE))
    mapper->next += HUGE_PAGE;
  return NULL;
}

PageMapper *page_mapper_start(char *start, int64_t bytes) {
  PageMapper *mapper = malloc(sizeof *mapper);
  if (!mapper)
    return NULL;
  *mapper = (PageMapper){.process = getpid(), start + -(uintptr_t)start % HUGE_PAGE, start + bytes};
  if (!pthread_create(&mapper->thread, NULL, map_pages, mapper))
    return mapper;
  free(mapper);
  return NULL;
}

void page_mapper_stop(PageMapper *mapper) {
  if (mapper && mapper->process == getpid()) {
    mapper->is_stopped = true;
    pthread_join(mapper->thread, NULL);
  }
  free(mapper);
}
