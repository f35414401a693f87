// Hides AVX-512 and AMX from the process, by trapping its CPUID instructions.
// XLA:CPU's matmul library asks the processor, and ignores --xla_cpu_max_isa.
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { EXTENDED_FEATURES = 7 };

static bool allow_cpuid(bool is_allowed) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, (long)is_allowed) == 0;
}

static void answer_cpuid(int number, siginfo_t *info, void *context) {
  static const unsigned char cpuid[] = {0x0F, 0xA2};
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const void *instruction;
  memcpy(&instruction, &registers[REG_RIP], sizeof instruction);
  if (info->si_code != SI_KERNEL || memcmp(instruction, cpuid, sizeof cpuid) != 0) {
    signal(number, SIG_DFL); // a real fault, which now recurs
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(false);
  if (leaf == EXTENDED_FEATURES) {
    a = c = d = 0;
    b &= subleaf ? 0 : bit_AVX2 | bit_BMI | bit_BMI2;
  }
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += sizeof cpuid;
}

// Threads that start later inherit it. False if the processor or the kernel cannot trap CPUID.
int hide_avx512(void) {
  struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
  return sigaction(SIGSEGV, &action, NULL) == 0 && allow_cpuid(false);
}
