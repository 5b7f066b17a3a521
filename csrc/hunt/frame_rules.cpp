#include "hunt/frame_rules.h"

#include <dlfcn.h>
#include <link.h>

#include "hunt/call_frames.h"
#include "hunt/packages.h"
#include "hunt/state.h"
#include "safe/memory.h"

namespace segvcatch::hunt::frame_rules {
namespace {

constexpr uint64_t kCached = 1 << 16;  // a training job allocates below some ten thousand calls

// A reader that sees halves of two writes finds that they do not give its address.
struct Cached {
  std::atomic<uint64_t> address_xor_rule;
  std::atomic<uint64_t> rule;
};
static_assert(sizeof(FrameRule) == sizeof(uint64_t));

Cached cache[kCached];
std::atomic<uint64_t> unloads;
std::atomic<int> threads_in_loader;
bool is_loader_stuck;

struct Library {
  uint64_t address;  // some address within it
  const uint8_t* frame_index;
  const char* path;
};

// glibc's struct dl_find_object, which headers before 2.35 lack.
struct FoundObject {
  uint64_t flags;
  void *start, *end;
  link_map* map;
  const uint8_t* frame_index;
  uint64_t reserved[8];
};
int (*find_object)(uint64_t address, FoundObject* found);

__attribute__((constructor)) void look_for_find_object() {
  find_object = reinterpret_cast<decltype(find_object)>(dlsym(RTLD_DEFAULT, "_dl_find_object"));
  if (find_object == nullptr) dlerror();
}

int visit_library(dl_phdr_info* info, size_t /*size*/, void* wanted) {
  Library& library = *static_cast<Library*>(wanted);
  bool holds_address = false;
  uint64_t index = 0;
  for (const Elf64_Phdr* header = info->dlpi_phdr; header != info->dlpi_phdr + info->dlpi_phnum; ++header) {
    const uint64_t start = info->dlpi_addr + header->p_vaddr;
    holds_address |= header->p_type == PT_LOAD && library.address - start < header->p_memsz;
    if (header->p_type == PT_GNU_EH_FRAME) index = start;
  }
  if (holds_address) library = {library.address, reinterpret_cast<const uint8_t*>(index), info->dlpi_name};
  return static_cast<int>(holds_address);
}

Library find_library(uint64_t address) {
  Library library = {address, nullptr, ""};
  if (find_object != nullptr) {  // it takes no lock
    FoundObject found{};
    if (find_object(address, &found) == 0) library = {address, found.frame_index, found.map->l_name};
  } else if (!is_loader_stuck) {
    ++threads_in_loader;
    dl_iterate_phdr(visit_library, &library);
    --threads_in_loader;
  }
  return library;
}

__attribute__((noinline)) uint64_t read_rule(uint64_t call) {
  const Library library = find_library(call);
  FrameRule rule = library.frame_index != nullptr ? read_frame_rule(library.frame_index, call) : FrameRule{};
  rule.is_chosen = is_in_chosen_package(View(library.path, strnlen(library.path, kMaxPath)));
  uint64_t word = 0;
  std::memcpy(&word, &rule, sizeof word);
  return word;
}

__attribute__((noinline)) uint64_t find_word(uint64_t return_address, uint64_t key) {
  const uint64_t index = mix(0, return_address) % kCached;
  for (const uint64_t way : {index, index ^ 1}) {
    const uint64_t word = cache[way].rule.load(std::memory_order_relaxed);
    if ((cache[way].address_xor_rule.load(std::memory_order_relaxed) ^ word) == key) return word;
  }
  const uint64_t word = read_rule(return_address - 1);
  const auto put = [](Cached& cached, uint64_t check, uint64_t rule) {
    cached.address_xor_rule.store(check, std::memory_order_relaxed);
    cached.rule.store(rule, std::memory_order_relaxed);
  };
  if (const uint64_t earlier = cache[index].address_xor_rule) put(cache[index ^ 1], earlier, cache[index].rule);
  put(cache[index], key ^ word, word);
  return word;
}

}  // namespace

FrameRule find(uint64_t return_address, uint64_t stack_pointer, Recent& recent) {
  constexpr int kAddressBits = 48;
  constexpr uint64_t kStackAlignment = 16;
  const uint64_t key = return_address ^ unloads.load(std::memory_order_relaxed) << kAddressBits;
  auto& entry = recent.entries[stack_pointer / kStackAlignment % std::size(recent.entries)];
  if (entry.key != key) entry = {key, find_word(return_address, key)};
  FrameRule rule{};
  std::memcpy(&rule, &entry.rule, sizeof rule);
  return rule;
}

void forget_all() { ++unloads; }

// An old glibc leaves the child with the lock that another thread held.
void after_fork() { is_loader_stuck |= threads_in_loader != 0; }

}  // namespace segvcatch::hunt::frame_rules
