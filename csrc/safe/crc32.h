// The CRC that zlib.crc32 computes.
#pragma once

#include <array>

#include "safe/text.h"

namespace segvcatch {

inline uint32_t crc32(View data, uint32_t crc) {
  // Table n gives the effect of a byte that n more bytes follow, so that eight are taken in one step.
  static constexpr auto kTables = [] {
    std::array<std::array<uint32_t, 256>, 8> tables{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t value = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) value = (value >> 1) ^ ((value & 1) != 0 ? 0xedb88320 : 0);
        table[byte] = value;
      }
    }
    return tables;
  }();
  crc = ~crc;
  for (; data.size() >= 8; data.remove_prefix(8)) {
    uint64_t word = 0;
    std::memcpy(&word, data.data(), sizeof word);
    word ^= crc;
    crc = 0;
    for (size_t i = 0; i < 8; ++i) crc ^= kTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const char byte : data) crc = (crc >> 8) ^ kTables[0][(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return ~crc;
}

}  // namespace segvcatch
