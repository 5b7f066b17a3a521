#include "watch/process_tree.h"

#include "safe/files.h"

namespace segvcatch::watch {
namespace {

using Role = Notice::Role;

// A pid may have gone to another process since.
bool find_notice(const Ancestor& ancestor, Notice& notice) {
  return stat_of(ancestor.stat.pid).start_ticks == ancestor.stat.start_ticks &&
         Notice::find(ancestor.stat.pid, notice) != 0;
}

}  // namespace

Role find_role(const Ancestors& ancestors, const RankVariables& variables, bool has_own_group, Role earlier) {
  if (has_own_group) return Role::kGroupMember;
  const auto* watched =
      std::find_if(ancestors.begin(), ancestors.end(), [](const Ancestor& one) { return one.watched; });
  if (watched == ancestors.end()) return variables.hash != 0 ? Role::kRank : Role::kRoot;
  if (variables.hash == 0) return Role::kChild;
  Notice notice = {};
  if (!find_notice(*watched, notice)) return earlier;
  return notice.rank_hash != variables.hash ? Role::kRank : Role::kChild;
}

ProcessTree::Activity ProcessTree::scan(pid_t pid, Role role, const Ancestors& ancestors) {
  Member head = {pid, 0, 0};
  for (const Ancestor* ancestor = ancestors.begin(); role == Role::kChild && ancestor != ancestors.end(); ++ancestor) {
    Notice notice = {};
    if (!ancestor->watched || !find_notice(*ancestor, notice)) continue;
    head.pid = ancestor->stat.pid;
    role = notice.role;
  }

  all_.clear();
  files::for_each_numbered_entry("/proc", [this](pid_t other) {
    if (const ProcessStat stat = stat_of(other); stat.pid != 0) all_.add({other, stat.parent, stat.cpu_ticks});
  });
  const auto by_parent = [](const Member& a, const Member& b) { return a.parent < b.parent; };
  std::sort(all_.begin(), all_.end(), by_parent);

  Activity activity = {};
  to_visit_.clear();
  to_visit_.add(head);
  for (size_t next = 0; next < to_visit_.size(); ++next) {  // NOLINT(modernize-loop-convert): the list grows
    const Member member = to_visit_[next];
    Notice notice = {};
    if (Notice::find(member.pid, notice) == 0) {
      activity.unwatched_cpu_ticks += member.cpu_ticks;
    } else if (next != 0 && role == Role::kGroupMember && notice.role != Role::kChild) {
      continue;  // a peer that this rank has started, as Lightning's first rank does
    } else {
      activity.progress = std::max(activity.progress, notice.progress);
    }
    const auto [first_child, end] = std::equal_range(all_.begin(), all_.end(), Member{0, member.pid, 0}, by_parent);
    for (const Member* child = first_child; child != end; ++child) to_visit_.add(*child);
  }
  return activity;
}

}  // namespace segvcatch::watch
