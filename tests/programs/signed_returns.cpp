// Ordinary code, to be built with each kind of -mbranch-protection.
#include <sys/auxv.h>

#define KEEP extern "C" __attribute__((noinline))

volatile int calls;
int* volatile nowhere;

KEEP bool can_sign() { return (getauxval(AT_HWCAP) & HWCAP_PACA) != 0; }

KEEP void leaf() { *nowhere = 1; }

// Its early return makes the table sign, unsign and sign again.
KEEP int middle(int depth) {
  if (can_sign() && depth < 0) return calls;
  if (depth == 0) leaf();
  calls = middle(depth - 1);
  return calls + 1;
}

KEEP int outer(int depth) {
  calls = middle(depth);
  return calls + 1;
}

KEEP void fault_after_a_call() { *nowhere = can_sign(); }
