#include "hunt/blocks.h"

#include <cstdlib>

#include "cpython/objects.h"
#include "hunt/budget.h"
#include "hunt/counts.h"
#include "hunt/depot.h"
#include "hunt/packages.h"
#include "hunt/reading.h"
#include "hunt/spares.h"
#include "hunt/stacks.h"
#include "safe/clock.h"

namespace segvcatch::hunt::blocks {
namespace {

using memory::address_of;

constexpr uint8_t kPadding = 0xcb;  // neither text, nor a small number, nor part of a valid address
constexpr uint64_t kLargestBlock = uint64_t{1} << 46;
// A buffer that grows by many small steps would be copied at each, where the usual allocator extends it in place.
constexpr uint8_t kMostSmallMoves = 16;
constexpr uint64_t kCheapToMoveBytes = 32 << 10;
// From this size a block gets a mapping of its own, which can be moved and can have huge pages.
constexpr uint64_t kLargeBytes = 32 << 10;
constexpr uint64_t kHugeBytes = 4 << 20;

bool is_pythons(Function function) { return function >= Function::kPyMemMalloc; }

// A block of no bytes has some room too, since harmless code reads its first element.
uint64_t extent_of(uint64_t size) { return std::max<uint64_t>(size, 1) + options.slack; }

Range pages_of(const Slot& slot) {
  return {round_down(slot.address, page_size()), round_up(slot.address + extent_of(slot.size), page_size())};
}

void fill(Range range) { std::memset(reinterpret_cast<void*>(range.start), kPadding, range.size()); }

bool is_intact(Range range) {
  const auto* const bytes = reinterpret_cast<const uint8_t*>(range.start);
  return range.size() == 0 || (bytes[0] == kPadding && std::memcmp(bytes, bytes + 1, range.size() - 1) == 0);
}

// Gives the offset of the damaged byte that is nearest to the block.
bool find_damage(const Slot& slot, int64_t& offset) {
  const Range pages = pages_of(slot);
  const bool is_after = !is_intact({slot.address + slot.size, pages.end});
  if (!is_after && is_intact({pages.start, slot.address})) return false;
  const auto* const block = reinterpret_cast<const uint8_t*>(slot.address);
  offset = is_after ? static_cast<int64_t>(slot.size) : -1;
  while (block[offset] == kPadding) offset += is_after ? 1 : -1;
  return true;
}

// The line is for a process whose signals segvcatch no longer handles.
[[noreturn]] void abort_with(View message) {
  TextBuffer<128> line("segvcatch hunt: ");
  line.add(message).add('\n');
  sys::call(SYS_write, 2, line.c_str(), line.size());
  std::abort();
}

[[noreturn]] void abort_for(Error error, FoundAt found_at, int64_t offset, const Slot& block) {
  static std::atomic<bool> is_taken;
  // The first thread's abort ends the process, unless a handler of the program's jumps out of it.
  if (is_taken.exchange(true)) clock::sleep(30 * kSecond);
  ledger.misuse = {error, found_at, sys::tid(), offset, block};
  counts::share();
  TextBuffer<96> message(error == Error::kDoubleFree ? "double free of" : "damaged padding around");
  abort_with(message.add(" a block of ").digits(block.size, 10).add(" bytes").view());
}

// Random gaps, so that a loop cannot fall into step with them.
void choose_next_sample() {
  ThreadState& thread = this_thread;
  if (thread.interval > 1) counts::add(kLeftOut, thread.interval - 1);
  if (thread.random == 0) thread.random = mix(thread_id(), clock::now()) | 1;
  thread.random ^= thread.random << 13;
  thread.random ^= thread.random >> 17;
  thread.random ^= thread.random << 5;
  thread.until_sample = thread.interval = 1 + thread.random % (2 * options.sample - 1);
}

uint64_t room_for(const Request& request) {
  const uint64_t alignment = std::max(request.alignment, kAlignment);
  return round_up(extent_of(request.size), std::min(alignment, page_size())) +
         (alignment > page_size() ? alignment - page_size() : 0);
}

bool gets_huge_pages(const Request& request) { return request.prefers_huge_pages && request.size >= kHugeBytes; }

// `spare` is the part of the slot that is accessible already.
bool place(Slot& slot, const Request& request, Range spare) {
  const uint64_t alignment = std::max(request.alignment, kAlignment);
  const uint64_t start = slots::start_of(slot);
  const pages::Method method = slots::method_of(slot.zone);
  slot.size = request.size;
  slot.address = options.guards_starts ? round_up(start, alignment)
                                       : round_down(start + slots::room_of(slot) - extent_of(slot.size), alignment);
  const Range pages = pages_of(slot);
  const Range with_next = slots::with_next_page(pages);
  if ((pages.start < spare.start || pages.end > spare.end) && !pages::open(method, pages)) return false;
  slot.has_huge_pages = gets_huge_pages(request);
  if (slot.has_huge_pages) pages::prefer_huge_pages(with_next);
  if (spare.size() != 0) {
    if (!pages::protect({pages.end, with_next.end})) return false;
    if (spare.start < pages.start) pages::close(method, {spare.start, pages.start});
    if (spare.end > with_next.end) pages::close(method, {with_next.end, spare.end});
    if (request.is_zeroed) std::memset(reinterpret_cast<void*>(slot.address), 0, slot.size);
  } else if (alignment > kAlignment && pages.size() > 2 * page_size() && pages.size() < kHugeBytes) {
    pages::populate(pages);  // tensors come aligned, and are written in full; other blocks may stay mostly untouched
  }
  fill({pages.start, slot.address});
  fill({slot.address + slot.size, pages.end});
  return true;
}

// Returns what to count the request as.
Count guard(const Request& request, ZoneIndex zone, budget::Site site, Slot*& slot) {
  const EntryId stack = stacks::record(is_pythons(request.function));
  if (has_chosen_packages() && stack != 0 && depot::at<FrameEntry>(stack).is_chosen == 0) return kLeftOut;
  const uint64_t room = room_for(request);
  // Zeroing a huge block would touch pages that the program may never use.
  const bool may_have_spare =
      zone == kLargeZone && request.alignment <= page_size() && !(request.is_zeroed && room >= kHugeBytes);
  const spares::Spare spare = may_have_spare ? spares::take(room, gets_huge_pages(request)) : spares::Spare{};
  slot = spare.slot != nullptr ? spare.slot : slots::take(zone, room, is_pythons(request.function));
  if (slot == nullptr) return kUnfit;
  if (!place(*slot, request, spare.slot != nullptr ? slots::with_next_page(spare.pages) : Range{})) {
    const Range room_pages = {slots::start_of(*slot), slots::start_of(*slot) + slots::room_of(*slot)};
    if (pages::close(slots::method_of(zone), slots::with_next_page(room_pages))) slots::give_back(*slot);
    return kUnfit;
  }
  slots::remember(*slot);
  slot->allocated = {stack, thread_id()};
  slot->allocated_by = request.function;
  slot->site = site;
  slot->moves = request.moves;
  std::atomic_thread_fence(std::memory_order_release);
  slot->state = State::kLive;
  return kGuarded;
}

Count try_to_guard(const Request& request, Slot*& slot) {
  if (this_thread.is_importing) return kInImports;
  if (request.size < options.min_size || request.size > options.max_size) return kLeftOut;
  if (request.size > kLargestBlock || request.alignment > kLargestBlock) return kUnfit;
  if (request.moves > kMostSmallMoves && request.size > kCheapToMoveBytes) return kUnfit;
  const Inside inside;
  const budget::Site site = budget::site_of(request.caller, request.size);
  ZoneIndex zone = request.size >= kLargeBytes ? kLargeZone : kSmallZone;
  Count outcome = budget::charge(site, zone);
  if (outcome == kPastMappings && request.size < kHugeBytes) {
    zone = kSmallZone;  // which needs no mappings if there are guard regions
    outcome = budget::charge(site, zone);
  }
  if (outcome != kGuarded) return outcome;
  outcome = guard(request, zone, site, slot);
  if (outcome != kGuarded) budget::refund(site, zone);
  return outcome;
}

// An object may follow the collector's header, and the pointers to its dictionary and weak references.
EntryId keep_python_type(const Slot& slot) {
  using cpython::layout;
  constexpr uint64_t kHeaderBytes = 16, kMostHeaders = 2;
  if (slot.allocated_by < Function::kPyObjectMalloc) return 0;
  note_readable(slot.address);
  for (uint64_t at = 0; at <= kMostHeaders * kHeaderBytes && at + layout.object.header_bytes <= slot.size;
       at += kHeaderBytes) {
    const uint64_t word = memory::get(slot.address + at + layout.object.type);
    if (cpython::reference_count(slot.address + at) != 0 || word == 0) continue;
    if (const cpython::Object type = cpython::type_of(slot.address + at)) {
      TextBuffer<128> name;
      uint64_t next = memory::get(type + layout.type.name);
      for (char letter = 0; !name.full() && (letter = memory::get<char>(next)) != '\0'; ++next) name.add(letter);
      return depot::keep_text(name.view());
    }
  }
  return 0;
}

void require_live(const void* block, const Slot& slot) {
  if (slot.address != address_of(block) || slot.state == State::kEmpty) abort_with("free(): invalid pointer");
  if (slot.state == State::kFreed) abort_for(Error::kDoubleFree, FoundAt::kFree, 0, slot);
}

}  // namespace

void* allocate_sampled(const Request& request) {
  const bool is_threads_first = options.sample > 1 && this_thread.interval == 0;
  this_thread.until_sample = 0;
  if (this_thread.is_inside) return nullptr;
  if (options.sample > 1) choose_next_sample();
  Slot* slot = nullptr;
  const Count outcome = is_threads_first ? kLeftOut : try_to_guard(request, slot);
  counts::add(outcome);
  return outcome == kGuarded ? reinterpret_cast<void*>(slot->address) : nullptr;
}

void release(void* block, Function function) {
  if (this_thread.is_inside) return;  // a signal handler has interrupted us, perhaps with the lock held
  const Inside inside;
  Slot& slot = slots::find(address_of(block));
  require_live(block, slot);
  if (int64_t offset = 0; find_damage(slot, offset)) abort_for(Error::kDamage, FoundAt::kFree, offset, slot);
  const Trace freed = {stacks::record(is_pythons(slot.allocated_by)), thread_id()};
  const EntryId python_type = function == Function::kFree ? keep_python_type(slot) : 0;
  bool was_live = false;
  {
    const slots::Lock lock;
    was_live = slot.state == State::kLive;
    if (was_live) {
      slot.freed = freed;
      slot.freed_by = function;
      slot.python_type = python_type;
      slot.state = State::kFreed;
    }
  }
  if (!was_live) abort_for(Error::kDoubleFree, FoundAt::kFree, 0, slot);
  const Range pages = pages_of(slot);
  forget_readable(pages.start, pages.size());
  budget::refund(slot.site, slot.zone);
  spares::keep_pages_of(slot, pages);
  const Range used = slot.zone == kLargeZone ? slots::with_next_page(pages) : pages;
  if (pages::close(slots::method_of(slot.zone), used)) slots::give_back(slot);
}

void* reallocate(void* block, const Request& request, void* (*next_malloc)(void*, size_t), void* context) {
  const Slot& slot = slots::find(address_of(block));
  require_live(block, slot);
  Request move = request;
  const bool is_small_step = request.size < slot.size + slot.size / 16 && request.size > slot.size / 2;
  move.moves = is_small_step ? std::min<int>(slot.moves, kMostSmallMoves) + 1 : 0;
  void* moved = allocate(move);
  if (moved == nullptr) {
    const Inside inside;
    moved = next_malloc(context, request.size);
  }
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, std::min<uint64_t>(request.size, slot.size));
  release(block, request.function);
  return moved;
}

size_t size_of(const void* block) { return slots::find(address_of(block)).size; }

uint64_t first_inaccessible(uint64_t address) {
  const Slot& slot = slots::find(address);
  const Range pages = pages_of(slot);
  return slot.state == State::kLive && address - pages.start < pages.size() ? pages.end : address;
}

void check_all() {
  if (this_thread.is_inside) return;
  const Inside inside;
  for (const Zone& zone : ledger.zones) {
    const auto* const slots = reinterpret_cast<const Slot*>(zone.slots);
    for (uint64_t i = 0, count = load(zone.count); i < count; ++i) {
      if (slots[i].state != State::kLive) continue;
      int64_t offset = 0;
      bool is_damaged = false;
      {
        const slots::Lock lock;  // so that no other thread frees it meanwhile
        // The program may have protected a block that it never frees, or kept it from a forked child.
        const Range pages = pages_of(slots[i]);
        is_damaged = slots[i].state == State::kLive && pages::is_readable(pages.start) &&
                     pages::is_readable(pages.end - 1) && find_damage(slots[i], offset);
      }
      if (is_damaged) abort_for(Error::kDamage, FoundAt::kExit, offset, slots[i]);
    }
  }
}

}  // namespace segvcatch::hunt::blocks
