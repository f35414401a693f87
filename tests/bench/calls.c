// The host's cost of a small loaded program: CPU time for each later call, and memory while idle.
// Prints JSON, for calls.py.
#include "runtime/tonga.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 5000, IDLE_COPIES = 8, MOST_ARRAYS = 64 };

static void check(TongaError *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", tonga_error_text(error));
  exit(1);
}

static double cpu_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

// Allocated, whether or not it has been touched.
static double heap_bytes(void) {
#if __GLIBC_PREREQ(2, 33)
  struct mallinfo2 info = mallinfo2();
#else
  struct mallinfo info = mallinfo();
#endif
  return (double)(info.uordblks + info.hblkhd);
}

static TongaExecutable *load(const char *path, TongaInstance *instance) {
  TongaProgram *program = NULL;
  TongaExecutable *executable = NULL;
  check(tonga_compile(path, NULL, 0, NULL, &program));
  check(tonga_load(program, NULL, instance, NULL, &executable));
  tonga_program_destroy(program);
  return executable;
}

static double call_us(const TongaExecutable *executable, TongaInstance *instance, bool has_report) {
  static char zeros[1 << 20] __attribute__((aligned));
  TongaBuffer *inputs[MOST_ARRAYS] = {0}, *outputs[MOST_ARRAYS];
  int input_count = 0, output_count = 0;
  const TongaArray *wanted = tonga_executable_inputs(executable, &input_count);
  tonga_executable_outputs(executable, &output_count);
  for (int i = 0; i < input_count; i++) {
    TongaArray array = wanted[i];
    array.data = zeros;
    check(tonga_buffer_create(instance, 0, &array, &inputs[i]));
  }
  double started = cpu_us();
  for (int call = 0; call < CALLS; call++) {
    TongaReport *report = NULL;
    check(tonga_execute(executable, NULL, TONGA_VALUES, inputs, NULL, outputs,
                        has_report ? &report : NULL));
    tonga_report_destroy(report);
    for (int i = 0; i < output_count; i++)
      tonga_buffer_destroy(outputs[i]);
  }
  double elapsed = cpu_us() - started;
  for (int i = 0; i < input_count; i++)
    tonga_buffer_destroy(inputs[i]);
  return elapsed / CALLS;
}

// usage: bench_calls MODEL [idle]. Without `idle`, the model must be small.
int main(int count, char **words) {
  if (count < 2)
    return 2;
  TongaInstance *instance = NULL;
  check(tonga_instance_create(NULL, 1, &instance));
  TongaExecutable *executable = load(words[1], instance), *idle[IDLE_COPIES];
  double before = heap_bytes();
  for (int i = 0; i < IDLE_COPIES; i++)
    idle[i] = load(words[1], instance);
  printf("{\"idle_bytes\": %.0f", (heap_bytes() - before) / IDLE_COPIES);
  if (count < 3)
    printf(", \"call_us\": %.1f, \"call_with_report_us\": %.1f",
           call_us(executable, instance, false), call_us(executable, instance, true));
  puts("}");
  for (int i = 0; i < IDLE_COPIES; i++)
    tonga_executable_destroy(idle[i]);
  tonga_executable_destroy(executable);
  tonga_instance_destroy(instance);
}
