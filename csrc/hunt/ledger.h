// What the hunting allocator knows of its blocks, laid out so that the capture can read it from a stopped process.
// The allocator is a library of its own, so everything here is plain data, and addresses are numbers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace segvcatch::hunt {

constexpr char kLibraryName[] = "libsegvcatch_hunt.so";
constexpr char kLedgerSymbol[] = "segvcatch_hunt_ledger";
// Raise it when a structure here or in api.h changes: a job may mix Pythons that have different releases of segvcatch.
constexpr uint64_t kVersion = 1;

// The entry point by which a block was allocated or freed.
enum class Function : uint8_t {
  kMalloc,
  kCalloc,
  kRealloc,
  kPosixMemalign,
  kAlignedAlloc,
  kMemalign,
  kValloc,
  kFree,
  kPyMemMalloc,
  kPyMemRealloc,
  kPyObjectMalloc,
  kPyObjectRealloc,
};
constexpr const char* kFunctionNames[] = {"malloc",        "calloc",        "realloc",         "posix_memalign",
                                          "aligned_alloc", "memalign",      "valloc",          "free",
                                          "PyMem_Malloc",  "PyMem_Realloc", "PyObject_Malloc", "PyObject_Realloc"};

using EntryId = uint32_t;  // an entry's offset in the depot, in words; 0 for none

// The depot stores each stack once, as a tree in which stacks share their outer frames.
struct Entry {
  uint64_t key;
  EntryId next;  // in its hash bucket
};

struct FrameEntry : Entry {
  enum Kind : uint8_t { kNative, kPython, kCut };

  EntryId caller;
  // A return address; a PlaceEntry; or the omitted native frames and above them the Python ones, 0 if not counted.
  uint64_t value : 56;
  uint64_t kind : 7;
  uint64_t is_chosen : 1;  // it or a caller is code of a package that the user chose
};
constexpr int kOmittedBits = 24;

struct PlaceEntry : Entry {
  EntryId function, qualified_name, file;
  int32_t line, first_line;
};

struct TextEntry : Entry {
  uint32_t size;  // the bytes and a NUL follow the entry
};

// An allocation or a release.
struct Trace {
  EntryId stack;  // its innermost frame
  int32_t thread;
};

enum class State : uint8_t { kEmpty, kLive, kFreed };

// A range of addresses that holds one block at a time. Only the pages of a live block are accessible.
struct Slot {
  uint64_t address;
  uint64_t size;
  Trace allocated, freed;
  EntryId python_type;  // a TextEntry, if it held an object when it was freed
  uint32_t first_page;  // within its zone
  uint32_t next;        // in its queue
  uint16_t site;
  uint8_t zone, size_class;
  uint8_t moves;  // by realloc
  Function allocated_by, freed_by;
  State state;
  bool is_pythons;
  bool has_huge_pages;
};

enum ZoneIndex : uint8_t { kSmallZone, kLargeZone, kZones };

// Slots that lie one after another. They are listed in the order of their addresses, and never move.
struct Zone {
  uint64_t start;
  uint64_t bytes;
  uint64_t slots;  // the address of an array
  uint64_t count;

  bool holds(uint64_t address) const { return address - start < __atomic_load_n(&bytes, __ATOMIC_RELAXED); }
};

// The index of the last of `count` slots that starts at or before `page`, or of the first.
template <typename FirstPageOf>
uint64_t find_slot_index(uint64_t count, uint64_t page, FirstPageOf first_page_of) {
  uint64_t low = 0;
  for (; count > 1; count -= count / 2) low += first_page_of(low + count / 2) <= page ? count / 2 : 0;
  return low;
}

enum class Error : uint8_t { kNone, kOverflow, kUseAfterFree, kDoubleFree, kDamage };
enum class FoundAt : uint8_t { kAccess, kFree, kExit };

struct Misuse {
  Error error;
  FoundAt found_at;
  int32_t thread;
  int64_t offset;
  Slot block;
};

// `segvcatch hunt` reads these in this order: see supervisor/hunt_environment.py.
enum Count : uint8_t {
  kGuarded,
  kInImports,
  kPastBudget,
  kPastMappings,
  kLeftOut,  // by the user's flags
  kUnfit,    // grown by many small steps, or larger than the address space that is left
  kProcesses,
  kErrors,
  kCounts,
};

struct Ledger {
  uint64_t version;  // 0 until the hunt starts
  uint64_t page_bits;
  Zone zones[kZones];
  uint64_t depot;
  uint64_t job_counts;  // the address of the counts that the job's processes share, or 0
  Misuse misuse;        // for which the allocator is aborting
  uint64_t counts[kCounts];
};

}  // namespace segvcatch::hunt
