// A library to name: an inlined call, a template, private functions and a callback, each on the way to a fault.
#ifdef MUCH_CODE
#include <map>
#include <regex>
#include <sstream>
#include <string>
#endif

#define KEEP __attribute__((noinline, noclone))

namespace geometry {

volatile int* volatile nowhere;

inline __attribute__((always_inline)) void poke(int value) {
  *nowhere = value;  // the fault
}

template <typename T>
struct Grid {
  KEEP T fill(T value) {
    poke(static_cast<int>(value));  // the inlined call
    return value + *nowhere;
  }
};

namespace {

struct Brush {
  inline __attribute__((always_inline)) int paint(int value) {
    return Grid<long>().fill(value) * 3;  // the private call
  }
};

KEEP int hidden_layer(int value) { return Brush().paint(value) + *nowhere; }

}  // namespace
}  // namespace geometry

extern "C" KEEP int draw(int value) {
  return geometry::hidden_layer(value) + 1;  // the exported call
}

extern "C" KEEP int call_back(int (*function)()) {
  volatile char room[200] = {};
  return function() + room[7];
}

#ifdef MUCH_CODE
extern "C" int count_words(const char* text) {
  std::map<std::string, int> counts;
  std::istringstream stream(text);
  const std::regex word("[a-z]+");
  const auto count = [&](const std::string& token) { counts[token] += std::regex_match(token, word); };
  for (std::string token; stream >> token;) count(token);
  return static_cast<int>(counts.size());
}
#endif
