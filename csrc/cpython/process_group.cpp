#include "cpython/process_group.h"

#include "cpython/objects.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

// A c10d::ProcessGroup starts with a table of methods and its reference counts. From torch 1.11 a pointer to its
// store follows. Then come the rank and the size, as two ints.
int64_t rank_in(uint64_t group, int64_t world_size) {
  constexpr uint64_t kFirstField = 16;
  constexpr uint64_t kLastField = 48;
  for (uint64_t at = kFirstField; at <= kLastField; at += sizeof(uint64_t)) {
    const auto rank = get<int32_t>(group + at);
    if (get<int32_t>(group + at + sizeof rank) == world_size && rank >= 0 && rank < world_size) return rank;
  }
  return Rank::kUnknown;
}

}  // namespace

Rank torch_rank() {
  // It maps each group to its ranks, and the default group comes first.
  DictItems groups = DictItems::of_dict(module_global("torch.distributed.distributed_c10d", "_pg_group_ranks"));
  Object group = 0;
  Object ranks = 0;
  if (!groups.next(group, ranks) || !has_type_flag(ranks, layout.type.is_dict)) return {};
  const auto world_size = get<int64_t>(ranks + layout.dict.length);
  // pybind11 keeps the pointer to the C++ object right after the header.
  const int64_t rank = world_size > 1 ? rank_in(get(group + layout.object.header_bytes), world_size) : Rank::kUnknown;
  return rank != Rank::kUnknown ? Rank(rank, world_size) : Rank();
}

}  // namespace segvcatch::cpython
