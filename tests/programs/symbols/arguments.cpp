// Crashes with arguments of every kind on the stack. Each exported function is one crash.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

// External and never inlined, so that the compiler neither drops arguments nor changes how they are passed.
#ifdef __clang__
#define KEEP __attribute__((noinline))
#define HIDDEN __attribute__((noinline, visibility("hidden")))
#else
#define KEEP __attribute__((noipa))
#define HIDDEN __attribute__((noipa, visibility("hidden")))
#endif

int* volatile nowhere;
volatile long sink;
volatile double real_sink;
volatile float float_sink;
volatile __int128 wide_sink;

namespace paint {
enum class Color { red, green = 7, blue };
enum Level { low = -2, high = 2 };
struct Brush {
  int width;
  KEEP int stroke(const int& count, Color color, Level level, Level unnamed_level, int (*callback)(int, const char*));
};
}  // namespace paint

KEEP int fault_with_floats(double scale, float ratio, bool flag, char letter, short small) {
  *nowhere = 1;
  real_sink = scale;
  float_sink = ratio;
  return flag + letter + small;
}

inline __attribute__((always_inline)) int merged(int doubled, int constant) {
  const int result = fault_with_floats(2.5, 0.1f, true, 'q', -300);
  sink = doubled;
  return result + constant;
}

int paint::Brush::stroke(const int& count, Color color, Level level, Level unnamed_level,
                         int (*callback)(int, const char*)) {
  const int result = merged(count * 2, 99);
  sink = width + count + static_cast<int>(color) + level + unnamed_level;
  return result + (callback != nullptr);
}

KEEP long many(long a, long b, long c, long d, long e, long f, long g, long h, size_t on_stack, int8_t tiny) {
  paint::Brush brush = {3};
  const int count = 21;
  sink = brush.stroke(count, paint::Color::green, paint::low, static_cast<paint::Level>(-1), nullptr);
  return a + on_stack + tiny + (sink ? b * c * d * e * f * g * h : 0);
}

extern "C" long kinds(int seed) { return many(seed, 2, 3, 4, 5, 6, 7, 8, SIZE_MAX, -9) + 1; }

extern "C" KEEP int texts(const char* literal, const char* local, const char* heap, const char* null, long password) {
  *nowhere = 1;
  return literal[0] + local[0] + heap[0] + (null == nullptr) + password;
}

extern "C" int with_text(const char* text) {
  char local[300];
  std::strcpy(local, text);
  return texts("say \"hi\"\n", local, strdup(text), nullptr, 1234) + 1;
}

extern "C" KEEP int takes_two_registers(int first, __int128 wide) {
  *nowhere = 1;
  wide_sink = wide;
  return first;
}
extern "C" int passes_wide(long low) { return takes_two_registers(1, (static_cast<__int128>(1) << 70) + low) + 1; }

extern "C" KEEP int fault() { return *nowhere = 1; }

// Once it has made its call, its arguments are nowhere but in the record of the call that passed them.
extern "C" HIDDEN int forgets(int lost, double lost_real) { return fault() + 1; }
extern "C" int passes_constants() { return forgets(41, 1.5) + 1; }

// Its frame is gone by the crash, so what its caller passed is not what `forgets` got.
extern "C" HIDDEN int jumps(int first, double second) { return forgets(first + 100, second); }
extern "C" int passes_through_tail_call() { return jumps(41, 1.5) + 1; }

// Each enters the other by a jump, so `ping` has been entered again since the call that the stack shows.
extern "C" HIDDEN int pong(int lost);
extern "C" HIDDEN int ping(int lost) { return lost > 0 ? pong(lost - 1) : fault() + 1; }
extern "C" HIDDEN int pong(int lost) { return ping(lost - 1); }
extern "C" int passes_round_a_cycle() { return ping(4) + 1; }

extern "C" KEEP int gives_up(int code) {
  if (code != 0) std::abort();
  return 0;
}
extern "C" int aborts() { return gives_up(17) + 1; }

extern "C" KEEP int adds(int left, int right) { return left + right; }
extern "C" int calls_adds(int left) { return adds(left, 2) + 1; }
