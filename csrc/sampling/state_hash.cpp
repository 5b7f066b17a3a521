#include "sampling/state_hash.h"

#include <sys/auxv.h>

#include "cpython/arrays.h"
#include "cpython/locals.h"
#include "cpython/name_uses.h"
#include "cpython/values.h"
#include "safe/sys.h"
#include "safe/target.h"
#include "sampling/known_code.h"
#include "sampling/polled_files.h"

namespace segvcatch::watch {
namespace {

using cpython::DictItems;
using cpython::Frame;
using cpython::layout;
using cpython::Object;
using memory::get;

constexpr int64_t kMaxVariables = 256;  // of one function
constexpr int kMaxGlobals = 1024;
constexpr size_t kMaxFrames = 96;
constexpr int64_t kMaxTupleItems = 4;
constexpr int kMaxArrays = 4;     // of one frame
constexpr int kMaxMembers = 48;   // of one object or dictionary
constexpr int kAllMembers = 128;  // of one frame; each may lie on a page of its own

uint64_t flags_of(Object object) { return get(get(object + layout.object.type) + layout.type.flags); }

bool is_in_memory(uint64_t address) {
  uint64_t entry = 0;
  const sys::File pages(TargetProcFile("pagemap", "thread-self").c_str(), O_RDONLY);
  sys::call(SYS_pread64, pages.fd(), &entry, sizeof entry, address / getauxval(AT_PAGESZ) * sizeof entry);
  return entry >> 63 != 0;
}

bool has_fast_locals(const Frame& frame) {
  return (get<uint32_t>(frame.code + layout.code.flags) & layout.code.optimized_flag) != 0;
}

class Hasher {
 public:
  explicit Hasher(const SharedVariables* shared) : shared_(shared) {}

  uint64_t hash() const { return hash_; }
  uint64_t integers() const { return integers_; }

  void add_frame(const Frame& frame) {
    mix(hash_, frame.code);
    code_ = frame.code;
    is_own_ = kind_of(frame) == CodeKind::kOwn;
    members_ = arrays_ = 0;
    if (is_own_) add_repeats(frame);
    if (!has_fast_locals(frame)) return add_namespace(get(frame.address + layout.frame.locals), false);
    const int64_t slots = cpython::count_slots(frame);
    for (int64_t slot = 0; slot < std::min(slots, kMaxVariables); ++slot) {
      const Object held = get(frame.address + layout.frame.fast_locals + slot * cpython::kWord);
      const Object object = held & ~layout.reference_tag_bits;
      if (get(object + layout.object.type) != cpython::runtime.cell_type) {
        add_variable(object);
      } else if (!is_shared(cpython::local_in_slot(frame, slot).name)) {
        add_variable(get(object + layout.value.cell_content));
      }
    }
  }

  // Its module's frame may be on no stack.
  void add_globals_of(const Frame& frame) {
    code_ = frame.code;
    is_own_ = true;
    if (has_fast_locals(frame)) add_namespace(get(frame.address + layout.frame.globals), true);
  }

  void add_polled_file(const PolledFile& file) {
    Path path;
    cpython::add_file_path(file.path, path);
    for (const char character : path.view()) mix(hash_, character);
  }

 private:
  bool is_shared(Object object) const { return shared_ != nullptr && shared_->has(object); }

  // A loop over itertools.repeat, as timeit's is, has its count only in the iterator, after the element.
  void add_repeats(const Frame& frame) {
    const Object iterator = get(cpython::stack_base(frame)) & ~layout.reference_tag_bits;
    if (!cpython::has_type_named(iterator, "itertools.repeat")) return;
    mix(hash_, get(iterator + layout.object.header_bytes + cpython::kWord));
  }

  // A solver's arrays take turns at a few addresses. A page that is not in memory could keep a read waiting for ever.
  void add_element(Object object) {
    if (arrays_ == kMaxArrays || is_shared(object) || !cpython::is_array(object)) return;
    ++arrays_;
    cpython::Array array;
    if (!cpython::read_array(object, array) || !array.has_buffer || array.end - array.start < cpython::kWord) return;
    if (array.device.size() != 0 && array.device.view() != "cpu") return;
    const uint64_t middle = (array.start + (array.end - array.start) / 2 - 1) / cpython::kWord * cpython::kWord;
    if (is_in_memory(middle)) mix(hash_, get(middle));
  }

  void add_namespace(Object dict, bool only_used) {
    DictItems items = DictItems::of_dict(dict);
    Object name = 0;
    Object value = 0;
    for (int i = 0; i < kMaxGlobals && items.next(name, value); ++i) {
      if (!is_shared(name) && (!only_used || cpython::has_name(code_, name))) add_variable(value);
    }
  }

  // A number or a text counts by its value. A new one often gets the old one's address, and an equal one another.
  bool add_scalar(Object object, uint64_t flags) {
    if ((flags & layout.type.is_int) != 0) {
      int64_t value = 0;
      mix(hash_, cpython::read_int(object, value) ? value : get<uint32_t>(object + layout.value.int_digits));
      integers_ += is_own_ && value > 0 ? value : 0;
      return true;
    }
    if ((flags & layout.type.is_str) != 0) {
      uint64_t words[24] = {};
      const uint64_t length = get(object + layout.str.length);
      const bool is_ascii = (get<uint32_t>(object + layout.str.state) & layout.str.ascii_bit) != 0;
      if (!is_ascii || length > sizeof words || (flags & layout.type.is_heap_type) != 0) return false;
      memory::read_some(object + layout.str.ascii_data, words, length);
      for (const uint64_t word : words) mix(hash_, word);
      return true;
    }
    if (get(object + layout.object.type) != cpython::runtime.float_type) return false;
    mix(hash_, get(object + layout.value.float_value));
    return true;
  }

  // The word after the header is a container's length, or a pointer to an array's elements.
  void add_shallow(Object object, uint64_t flags) {
    if (add_scalar(object, flags)) return;
    mix(hash_, object);
    const bool has_inline_attributes = (flags & layout.instance.inline_flag) != 0;
    if (!has_inline_attributes && !is_shared(object)) mix(hash_, get(object + layout.object.header_bytes));
  }

  void add_variable(Object object) {
    const uint64_t flags = flags_of(object);
    if ((flags & layout.type.is_tuple) != 0 && cpython::size_of(object) <= kMaxTupleItems) {
      for (int64_t i = 0; i < cpython::size_of(object); ++i) {
        const Object item = get(object + layout.value.tuple_items + i * cpython::kWord);
        add_shallow(item, flags_of(item));
      }
      return;
    }
    add_shallow(object, flags);
    if (!is_own_ || (flags & layout.type.is_type) != 0) return;
    if ((flags & layout.type.is_heap_type) != 0 || cpython::is_ndarray(object)) add_element(object);
    if ((flags & layout.type.is_dict) != 0) {
      if (!is_shared(object)) add_members(DictItems::of_dict(object), false);
    } else if ((flags & layout.type.is_heap_type) != 0) {
      add_members(DictItems::of_attributes(object), is_shared(object));
    }
  }

  // The job may keep its step in an object. A float there is as often the time of the last poll.
  void add_members(DictItems items, bool only_used) {
    Object name = 0;
    Object value = 0;
    for (int i = 0; i < kMaxMembers && members_ < kAllMembers && items.next(name, value); ++i, ++members_) {
      if (is_shared(name) || (only_used && !cpython::has_name(code_, name))) continue;
      const uint64_t flags = flags_of(value);
      if ((flags & (layout.type.is_int | layout.type.is_list)) != 0) add_shallow(value, flags);
    }
  }

  const SharedVariables* shared_;
  uint64_t hash_ = 1;
  uint64_t integers_ = 0;
  Object code_ = 0;
  bool is_own_ = false;
  int members_ = 0;
  int arrays_ = 0;
};

}  // namespace

State hash_stack(const RunningStack& frames, const SharedVariables* shared, bool sleeps) {
  size_t innermost = 0;
  for (size_t i = 0; i < frames.size(); ++i) {
    if (kind_of(frames[i]) == CodeKind::kLogging) innermost = i + 1;
  }
  PolledFile polled = {};
  if (!sleeps || frames.size() == 0 || !find_polled_file(frames[0], polled)) polled = {};
  Hasher hasher(shared);
  State state = {1, 1, 1, 0, {}};
  size_t depth = 0;
  const Frame* own = nullptr;
  for (size_t i = frames.size(); i-- > innermost;) {
    // Of a deep stack, the loops are at the outer end and the work at the inner.
    if (i >= kMaxFrames / 2 && i + kMaxFrames / 2 < frames.size()) continue;
    const CodeKind kind = kind_of(frames[i]);
    if (is_machinery(kind)) continue;
    if (kind == CodeKind::kOwn) own = &frames[i];
    mix(state.calls, frames[i].code);
    mix(state.whole, cpython::instruction_offset(frames[i]));
    if (i == 0 && polled.does_nothing_else) {
      // Its count of tries is no progress. Another file is.
      hasher.add_polled_file(polled);
      own = nullptr;
    } else {
      hasher.add_frame(frames[i]);
    }
    if (depth < State::kOuterFrames) state.outer[depth++] = hasher.hash() >> 32;
  }
  if (own != nullptr) hasher.add_globals_of(*own);
  state.values = hasher.hash();
  state.integers = hasher.integers();
  mix(state.whole, state.values);
  return state;
}

uint64_t hash_frame(const Frame& frame, const SharedVariables* shared) {
  Hasher hasher(shared);
  hasher.add_frame(frame);
  if (kind_of(frame) == CodeKind::kOwn) hasher.add_globals_of(frame);
  uint64_t hash = hasher.hash();
  mix(hash, cpython::instruction_offset(frame));
  return hash;
}

}  // namespace segvcatch::watch
