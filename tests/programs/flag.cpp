// Spins on a flag that nobody sets.
static volatile int flag;

extern "C" __attribute__((visibility("default"))) void wait_for_flag() {
  while (flag == 0) continue;
}
