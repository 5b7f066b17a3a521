#include "safe/processes.h"

#include "safe/crc32.h"
#include "safe/files.h"
#include "shared/variables.h"

namespace segvcatch::watch {
namespace {

using files::ProcPath;

RankVariables variables_at_start_of(pid_t pid) {
  RankVariables variables;
  files::for_each_record(sys::File(ProcPath(pid, "environ").c_str(), O_RDONLY), '\0', [&](View entry) {
    variables.add(entry);
    return true;
  });
  return variables;
}

}  // namespace

ProcessStat stat_of(pid_t pid) {
  enum Field : uint8_t { kState = 3, kParent = 4, kFlags = 9, kThreads = 20, kStart = 22 };
  ProcessStat stat = {};
  TextBuffer<512> line;
  if (pid <= 0 || !files::read_start(ProcPath(pid, "stat").c_str(), line)) return stat;
  // The name is in brackets, and may hold any character.
  const size_t name_end = line.view().rfind(')');
  Text(stat.name, sizeof stat.name).add(skip(first(line.view(), name_end), line.view().find('(') + 1));
  View rest = skip(line.view(), name_end + 2);
  for (int field = kState; field <= kStart && !rest.empty(); ++field) {
    const View value = take_until(rest, ' ');
    if (field == kState && !value.empty()) stat.state = value[0];
    if (field == kParent) stat.parent = static_cast<pid_t>(parse_number(value));
    if (field == kFlags) stat.flags = static_cast<uint32_t>(parse_number(value));
    if (field == kThreads) stat.threads = static_cast<uint32_t>(parse_number(value));
    if (field == kStart) stat.start_ticks = parse_number(value);
  }
  stat.pid = pid;
  return stat;
}

uint32_t count_threads() {
  // A task folder has a link for each thread, and two more.
  struct stat status = {};
  return sys::stat("/proc/self/task", status) && status.st_nlink > 2 ? status.st_nlink - 2 : 0;
}

void RankVariables::add(View entry) {
  using namespace shared::variables;
  View value = entry;
  const View name = take_until(value, '=');
  const size_t priority = std::find(std::begin(kRanks), std::end(kRanks), name) - std::begin(kRanks);
  const bool is_rank = priority < std::size(kRanks);
  if (value.empty() || !(is_rank || is_one_of(name, kLocalRanks))) return;
  hash = static_cast<uint16_t>((hash + (crc32(entry, 0) & ~1U)) | 1);  // in any order, and never 0
  if (is_rank && priority < rank_priority_) {
    rank_priority_ = priority;
    rank = static_cast<int64_t>(parse_number(value));
  }
}

void load_ancestors(pid_t pid, const RankVariables& own, Ancestors& ancestors) {
  ancestors.clear();
  for (ProcessStat stat = stat_of(stat_of(pid).parent); stat.pid != 0 && !ancestors.full();
       stat = stat_of(stat.parent)) {
    const bool may_be_same = own.hash != 0 && (ancestors.empty() || ancestors.end()[-1].same_rank);
    ancestors.add({stat, false, may_be_same && variables_at_start_of(stat.pid).hash == own.hash});
  }
}

}  // namespace segvcatch::watch
