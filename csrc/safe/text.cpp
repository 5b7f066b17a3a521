#include "safe/text.h"

#include <cerrno>
#include <cmath>

namespace segvcatch {
namespace {

long double power_of_ten(int exponent) {
  long double result = 1;
  for (int i = 0; i < std::abs(exponent); ++i) result *= 10;
  return result;
}

long double shifted(long double value, int places) {
  return places < 0 ? value / power_of_ten(places) : value * power_of_ten(places);
}

// The fewest digits that give `value` back. `exponent` is that of the first digit.
uint64_t significant_digits(double value, int& exponent) {
  constexpr int kMostDigits = 17;
  constexpr int kLargestExponent = 324;
  long double scaled = value;
  for (exponent = 0; scaled >= 10 && exponent < kLargestExponent; ++exponent) scaled /= 10;
  for (; scaled < 1 && exponent > -kLargestExponent; --exponent) scaled *= 10;
  uint64_t digits = 0;
  int count = 1;
  for (;; ++count) {
    digits =
        static_cast<uint64_t>(shifted(value, count - 1 - exponent) + 0.5L);  // NOLINT(bugprone-incorrect-roundings)
    if (count == kMostDigits || static_cast<double>(shifted(digits, exponent + 1 - count)) == value) break;
  }
  if (digits >= power_of_ten(count)) ++exponent;  // rounding carried into a new digit
  for (int i = 0; i < kMostDigits && digits >= 10 && digits % 10 == 0; ++i) digits /= 10;
  return digits;
}

}  // namespace

View trim(View text) {
  constexpr View kSpace = " \t\r\n";
  text = skip(text, text.find_first_not_of(kSpace));
  return first(text, text.find_last_not_of(kSpace) + 1);
}

View take_until(View& text, char separator) {
  const View taken = first(text, text.find(separator));
  text = skip(text, taken.size() + 1);
  return taken;
}

uint64_t parse_number(View text, unsigned base) {
  if (base == 16 && starts_with(text, "0x")) text = skip(text, 2);
  uint64_t value = 0;
  for (const char character : text) {
    unsigned digit = base;
    if (is_digit(character)) digit = character - '0';
    if (is_lower(to_lower(character))) digit = to_lower(character) - 'a' + 10;
    if (digit >= base) break;
    value = value * base + digit;
  }
  return value;
}

Text& Text::add(View text) {
  text = first(text, capacity_ - 1 - size_);
  std::copy(text.begin(), text.end(), data_ + size_);
  truncate(size_ + text.size());
  return *this;
}

Text& Text::digits(uint64_t value, unsigned base, size_t width) {
  char reversed[64];
  size_t start = sizeof reversed;
  for (; start > 0 && (value != 0 || sizeof reversed - start < width); value /= base) {
    reversed[--start] = "0123456789abcdef"[value % base];
  }
  return add(View(reversed + start, sizeof reversed - start));
}

Text& Text::number(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  return value < 0 ? add('-').digits(0 - bits, 10) : digits(bits, 10);
}

Text& Text::real(double value) {
  if (std::isnan(value)) return add("nan");
  if (std::signbit(value)) add('-');
  if (std::isinf(value)) return add("inf");
  if (value == 0) return add("0.0");
  int exponent = 0;
  TextBuffer<24> buffer;
  const View all = buffer.digits(significant_digits(std::fabs(value), exponent), 10).view();
  if (exponent < -4 || exponent >= 16) {
    add(all[0]).add(all.size() > 1 ? "." : "").add(skip(all, 1));
    return add(exponent < 0 ? "e-" : "e+").digits(std::abs(exponent), 10, 2);
  }
  if (exponent < 0) return add("0.").digits(0, 10, -exponent - 1).add(all);
  const size_t whole = static_cast<size_t>(exponent) + 1;
  if (all.size() <= whole) return add(all).digits(0, 10, whole - all.size()).add(".0");
  return add(first(all, whole)).add('.').add(skip(all, whole));
}

Text& Text::error(long number) {
  switch (std::abs(number)) {
    case EPERM: return add("operation not permitted");
    case ENOENT: return add("no such file or directory");
    case EIO: return add("input/output error");
    case EAGAIN: return add("resource temporarily unavailable");
    case ENOMEM: return add("out of memory");
    case EACCES: return add("permission denied");
    case ENOTDIR: return add("not a directory");
    case EINVAL: return add("invalid argument");
    case EMFILE: return add("too many open files");
    case EFBIG: return add("file too large");
    case ENOSPC: return add("no space left on device");
    case EROFS: return add("read-only file system");
    case ENOSYS: return add("function not implemented");
    case E2BIG: return add("the arguments and the environment are too long");
    case ETIMEDOUT: return add("it is too slow");
    case EDQUOT: return add("disk quota exceeded");
    default: return add("errno ").number(std::abs(number));
  }
}

}  // namespace segvcatch
