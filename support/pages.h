// Large arrays are several times faster to map, and faster to stride over, in huge pages.
#pragma once

#include <stdint.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

// Only a hint, for the whole huge pages among these bytes.
static inline void prefer_huge_pages(void *start, int64_t bytes) {
  int64_t skip = (int64_t)(-(uintptr_t)start % HUGE_PAGE);
  if (bytes - skip >= HUGE_PAGE)
    madvise((char *)start + skip, (bytes - skip) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

// A thread that has the kernel clear and map memory, front to back, before its user gets there.
typedef struct PageMapper PageMapper;

// Returns NULL if it cannot start, which is no error.
PageMapper *page_mapper_start(char *start, int64_t bytes);
// Takes NULL too. It must come before the memory is freed.
void page_mapper_stop(PageMapper *mapper);
