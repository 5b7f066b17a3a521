#include "cpython/elements.h"

#include <sys/auxv.h>

#include <utility>

#include "safe/maps.h"
#include "safe/sys.h"
#include "safe/target.h"

namespace segvcatch::cpython {
namespace {

constexpr uint64_t kBlockBytes = 4096;           // no page is smaller
constexpr uint64_t kRowBytes = 8 * kBlockBytes;  // the most that is copied at once
constexpr size_t kLargestItem = 16;

// Elements that lie in a row, copied from the program.
struct Row {
  const char* data;
  int64_t count;
  int64_t stride;

  template <typename T>
  T at(int64_t index, size_t part = 0) const {
    T value;
    std::memcpy(&value, data + index * stride + part * sizeof value, sizeof value);
    return value;
  }
};

template <typename T>
void add_integers(Row row, Elements& elements) {
  T least = row.at<T>(0);
  T most = least;
  for (int64_t i = 1; i < row.count; ++i) {
    least = std::min(least, row.at<T>(i));
    most = std::max(most, row.at<T>(i));
  }
  const auto widen = [](T value) {
    return value > 0 && static_cast<uint64_t>(value) > INT64_MAX ? INT64_MAX : static_cast<int64_t>(value);
  };
  elements.add({0, 0, 0, row.count, widen(least), widen(most)});
}

// Without its sign, a NaN's bits are a larger number than infinity's. A complex number has two parts.
template <typename Bits, Bits kInfinity, size_t kParts = 1>
void add_floats(Row row, Elements& elements) {
  constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;
  for (int64_t i = 0; i < row.count; ++i) {
    const Bits bits = std::max<Bits>(row.at<Bits>(i) & kMagnitude, row.at<Bits>(i, kParts - 1) & kMagnitude);
    if (bits >= kInfinity) ++(bits == kInfinity ? elements.infinite : elements.nan);
  }
}

struct NumberType {
  View name;
  View big_endian_name;
  int64_t size;
  void (*add)(Row, Elements&);
};

constexpr uint16_t kInfinity16 = 0x7c00;
constexpr uint32_t kInfinity32 = 0x7f80'0000;
constexpr uint64_t kInfinity64 = 0x7ff0'0000'0000'0000;

// uint8 is left out: it holds text and pixels, whose range explains nothing.
constexpr NumberType kNumberTypes[] = {{"int8", ">i1", 1, add_integers<int8_t>},
                                       {"int16", ">i2", 2, add_integers<int16_t>},
                                       {"int32", ">i4", 4, add_integers<int32_t>},
                                       {"int64", ">i8", 8, add_integers<int64_t>},
                                       {"uint16", ">u2", 2, add_integers<uint16_t>},
                                       {"uint32", ">u4", 4, add_integers<uint32_t>},
                                       {"uint64", ">u8", 8, add_integers<uint64_t>},
                                       {"float16", ">f2", 2, add_floats<uint16_t, kInfinity16>},
                                       {"bfloat16", "", 2, add_floats<uint16_t, (kInfinity32 >> 16)>},
                                       {"float32", ">f4", 4, add_floats<uint32_t, kInfinity32>},
                                       {"float64", ">f8", 8, add_floats<uint64_t, kInfinity64>},
                                       {"complex32", "", 4, add_floats<uint16_t, kInfinity16, 2>},
                                       {"complex64", ">c8", 8, add_floats<uint32_t, kInfinity32, 2>},
                                       {"complex128", ">c16", 16, add_floats<uint64_t, kInfinity64, 2>}};

const NumberType* find_number_type(const Array& array) {
  const View name = skip(array.dtype.view(), array.dtype.view().rfind('.') + 1);  // of ml_dtypes.bfloat16
  for (const NumberType& type : kNumberTypes) {
    if (!name.empty() && (name == type.name || name == type.big_endian_name) && array.item_size == type.size)
      return &type;
  }
  return nullptr;
}

// An array's distinct elements in the order of their addresses, with as few and as long rows as its strides allow.
class Grid {
 public:
  explicit Grid(const Array& array) : start_(array.start) {
    for (size_t i = 0; i < array.dimensions; ++i) {
      if (array.strides[i] == 0) repeats *= array.shape[i];
      if (array.strides[i] != 0 && array.shape[i] > 1)
        axes_[axis_count_++] = {std::abs(array.strides[i]), array.shape[i]};
    }
    std::sort(axes_, axes_ + axis_count_, [](Axis a, Axis b) { return a.stride < b.stride; });
    if (axis_count_ == 0) axes_[axis_count_++] = {array.item_size, 1};
    for (size_t i = 0; i < axis_count_; ++i) count *= axes_[i].size;
    for (size_t i = 1;
         i < axis_count_ && axes_[i].stride % stride() == 0 && axes_[i].stride / stride() == axes_[0].size; ++i) {
      axes_[0].size *= std::exchange(axes_[i].size, 1);
    }
  }

  int64_t stride() const { return axes_[0].stride; }
  int64_t left_in_row(int64_t index) const { return axes_[0].size - index % axes_[0].size; }
  uint64_t address_of(int64_t index) const {
    uint64_t address = start_;
    for (size_t i = 0; i < axis_count_; index /= axes_[i++].size) address += index % axes_[i].size * axes_[i].stride;
    return address;
  }

  // The same for every view of the same elements.
  uint64_t hash(uint64_t seed) const {
    const auto mix = [&seed](uint64_t word) { seed = ((seed ^ (seed >> 29)) + word) * 0x9e37'79b9'7f4a'7c15; };
    mix(start_);
    mix(repeats);
    for (size_t i = 0; i < axis_count_; ++i) {
      if (axes_[i].size == 1) continue;
      mix(axes_[i].stride);
      mix(axes_[i].size);
    }
    return seed;
  }

  int64_t count = 1;
  int64_t repeats = 1;  // of each element, by broadcasting

 private:
  struct Axis {
    int64_t stride;
    int64_t size;
  };

  uint64_t start_;
  Axis axes_[Array::kMaxDimensions] = {};
  size_t axis_count_ = 0;
};

// Tells from the page tables which pages can be read without waiting. mincore() would not do: it calls every page of
// a read-only file resident.
class PageMap {
 public:
  bool is_in_memory(uint64_t address) {
    constexpr uint64_t kPresent = uint64_t{1} << 63;
    constexpr uint64_t kSwapped = uint64_t{1} << 62;  // or moved to a GPU
    const Mapping* mapping = maps::find(address);
    if (mapping == nullptr) return false;
    const uint64_t entry = entry_of(address / page_size_);
    const bool is_on_disk =
        mapping->has_file() && !starts_with(mapping->path, "/dev/") && !starts_with(mapping->path, "/memfd:");
    return (entry & kPresent) != 0 || (!is_on_disk && (entry & kSwapped) == 0);
  }

 private:
  static constexpr uint64_t kEntries = 128;

  uint64_t entry_of(uint64_t page) {
    if (const uint64_t first_page = page - page % kEntries; first_page != first_page_) {
      first_page_ = first_page;
      std::fill(std::begin(entries_), std::end(entries_), 0);
      sys::call(SYS_pread64, file_.fd(), entries_, sizeof entries_, first_page * sizeof *entries_);
    }
    return entries_[page % kEntries];
  }

  const sys::File file_{TargetProcFile("pagemap", "thread-self").c_str(), O_RDONLY};
  const uint64_t page_size_ = getauxval(AT_PAGESZ);
  uint64_t first_page_ = UINT64_MAX;
  uint64_t entries_[kEntries] = {};
};

class Scan {
 public:
  Scan(const Grid& grid, const NumberType& type, bool is_big_endian, Deadline deadline)
      : grid_(grid), type_(type), is_big_endian_(is_big_endian), deadline_(deadline) {}

  // Goes on from `index` until `cost` reaches `limit`. Returns the index of the next element.
  int64_t run(int64_t index, int64_t limit) {
    constexpr int64_t kCostOfRow = 64;
    for (int rows = 0; index < grid_.count && cost < limit && (rows++ % 16 != 0 || !deadline_.passed());) {
      const uint64_t address = grid_.address_of(index);
      const int64_t count = count_at_once(address, grid_.left_in_row(index), limit - cost);
      const uint64_t last_block = (address + (count - 1) * grid_.stride()) / kBlockBytes;
      const uint64_t new_blocks = last_block - address / kBlockBytes + (address / kBlockBytes != block_ ? 1 : 0);
      block_ = last_block;
      cost += std::max({static_cast<int64_t>(new_blocks * kBlockBytes), count * type_.size, kCostOfRow});
      read_row(address, count);
      index += count;
    }
    return index;
  }

  Elements elements;
  int64_t cost = 0;  // in bytes

 private:
  // The rest of a block, and of the following ones for as long as they are in memory.
  int64_t count_at_once(uint64_t address, int64_t left_in_row, int64_t bytes_left) {
    const auto stride = static_cast<uint64_t>(grid_.stride());
    if (grid_.stride() < type_.size) return 1;  // elements that overlap cannot have their bytes swapped in place
    const uint64_t most =
        std::min({kRowBytes, static_cast<uint64_t>(bytes_left), (left_in_row - 1) * stride + kBlockBytes});
    uint64_t bytes = kBlockBytes - address % kBlockBytes;
    const bool may_go_on = stride <= kBlockBytes && pages_.is_in_memory(address);
    while (may_go_on && bytes + kBlockBytes <= most && pages_.is_in_memory(address + bytes)) bytes += kBlockBytes;
    return std::min(left_in_row, static_cast<int64_t>(1 + (bytes - 1) / stride));
  }

  void read_row(uint64_t address, int64_t count) {
    char copy[kRowBytes + kLargestItem];
    const auto bytes = static_cast<size_t>((count - 1) * grid_.stride() + type_.size);
    if (!pages_.is_in_memory(address) || !pages_.is_in_memory(address + bytes - 1) ||
        !memory::read_bulk(address, copy, bytes)) {
      return;
    }
    for (int64_t i = 0; is_big_endian_ && i < count; ++i) {
      std::reverse(copy + i * grid_.stride(), copy + i * grid_.stride() + type_.size);
    }
    type_.add({copy, count, grid_.stride()}, elements);
    elements.read += count;
  }

  const Grid& grid_;
  const NumberType& type_;
  const bool is_big_endian_;
  const Deadline deadline_;
  PageMap pages_;
  uint64_t block_ = 0;
};

}  // namespace

void Elements::add(const Elements& other) {
  // Only a broadcast can count so many.
  if (other.read > INT64_MAX - read) return;
  read += other.read;
  nan += other.nan;
  infinite += other.infinite;
  integers += other.integers;
  minimum = std::min(minimum, other.minimum);
  maximum = std::max(maximum, other.maximum);
}

Elements ElementReader::summarize(const Array& array) {
  Elements elements = summarize_buffer(array);
  for (size_t i = 0; i < array.block_count; ++i) {
    if (Array block; read_array(array.blocks[i], block)) elements.add(summarize_buffer(block));
  }
  return elements;
}

Elements ElementReader::summarize_buffer(const Array& array) {
  const NumberType* type = find_number_type(array);
  if (type == nullptr || !array.has_buffer || array.exceeds_storage || array.device.view() != "cpu") return {};
  const bool is_big_endian = array.dtype.view() == type->big_endian_name;
  const Grid grid(array);
  const uint64_t key = grid.hash(memory::address_of(type) + static_cast<uint64_t>(is_big_endian));
  for (const Known& known : known_) {
    if (known.key == key) return known.elements;
  }
  if (known_.full()) return {};

  constexpr auto kSlack = static_cast<int64_t>(2 * kBlockBytes);  // the end may span more blocks than the start did
  const int64_t half = std::max<int64_t>(bytes_left_ / 4, kBlockBytes);
  Scan scan(grid, *type, is_big_endian, deadline_);
  const int64_t head = scan.run(0, half);
  scan.run(std::max(head, grid.count - head), 2 * half + kSlack);
  bytes_left_ -= scan.cost;
  for (int64_t* count : {&scan.elements.read, &scan.elements.nan, &scan.elements.infinite}) *count *= grid.repeats;
  return known_.add({key, scan.elements})->elements;
}

}  // namespace segvcatch::cpython
