#include "distributed/group_members.h"

#include "cpython/locals.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

constexpr View kModule = "torch.distributed.distributed_c10d";

// For each group, a dict from the members' ranks in the job to their ranks in the group.
Object ranks_of(Object group) { return DictItems::of_dict(module_global(kModule, "_pg_group_ranks")).find_same(group); }

int64_t int_or(Object object, int64_t otherwise) {
  int64_t value = 0;
  return read_int(object, value) ? value : otherwise;
}

void read_members(Object ranks, int64_t own, GroupMembers& group) {
  constexpr int64_t kMostRead = 256;  // of a larger group, the last member shows whether they are evenly spaced
  DictItems items = DictItems::of_dict(ranks);
  bool is_even = true;
  int64_t index = 0;
  for (Object key = 0, value = 0; items.next(key, value); ++index) {
    if (index >= kMostRead && index + 1 != group.size) continue;
    const int64_t rank = int_or(key, -1);
    if (index == 0) group.first_rank = rank;
    if (index == 1) group.stride = rank - group.first_rank;
    if (rank == own) group.own_rank = index;
    is_even = is_even && rank >= 0 && rank <= INT32_MAX && rank == group.first_rank + index * group.stride;
  }
  if (!is_even || index != group.size || group.stride < 0) group.stride = 0;
  if (group.stride != 0 && own >= group.first_rank) group.own_rank = (own - group.first_rank) / group.stride;
}

// The caller names the peer by its rank in the job, or in the group.
int64_t peer_of(const Frame& frame, View in_job, View in_group) {
  const int64_t peer = int_or(local_named(frame, in_job), -1);
  const int64_t group_peer = int_or(local_named(frame, in_group), -1);
  if (peer >= 0 || group_peer < 0) return peer;
  const Object group = local_named(frame, "group");
  if (has_type_named(group, "NoneType")) return group_peer;
  DictItems members = DictItems::of_dict(ranks_of(group));
  for (Object rank = 0, group_rank = 0; members.next(rank, group_rank);) {
    if (int_or(group_rank, -1) == group_peer) return int_or(rank, -1);
  }
  return -1;
}

bool is_c10d_function(const Frame& frame, View name) {
  return runs_function(frame, name) && file_ends_with(frame, "/distributed_c10d.py");
}

}  // namespace

bool has_imported_distributed() { return module_global(kModule, "_pg_group_ranks") != 0; }

int64_t groups_made() { return int_or(module_global(kModule, "_group_count"), 0); }

void read_groups(int64_t rank, Groups& groups) {
  groups.clear();
  DictItems names = DictItems::of_dict(module_global(kModule, "_pg_names"));
  for (Object object = 0, name = 0; !groups.full() && names.next(object, name);) {
    const Object ranks = ranks_of(object);
    GroupMembers group = {{}, ranks != 0 ? get<int64_t>(ranks + layout.dict.length) : 0, -1, -1, 0};
    Text text(group.name, sizeof group.name);
    if (group.size <= 1 || !add_str(name, text)) continue;
    read_members(ranks, rank, group);
    groups.add(group);
  }
}

DistributedCall find_distributed_call(const Kept<Frame>& frames) {
  for (size_t i = 0; i < frames.size(); ++i) {
    const Frame& frame = frames[i];
    if (is_c10d_function(frame, "send") || is_c10d_function(frame, "isend"))
      return {"send", peer_of(frame, "dst", "group_dst"), 0};
    if (is_c10d_function(frame, "recv") || is_c10d_function(frame, "irecv"))
      return {"recv", peer_of(frame, "src", "group_src"), 0};
    if (is_c10d_function(frame, "init_process_group")) return {{}, -1, int_or(local_named(frame, "world_size"), -1)};
  }
  return {{}, -1, 0};
}

}  // namespace segvcatch::cpython
