#include "watch/request.h"

#include <sys/statfs.h>

#include "safe/files.h"
#include "shared/file_names.h"

namespace segvcatch {
namespace {

constexpr long kFuseMagic = 0x65735546;
constexpr size_t kLooksBetweenListings = 4;  // a bucket charges for each listing, and every process of a job makes them

// gcsfuse goes on giving the file that it last saw under a name, for a minute or for ever. A listing renews that.
void list_if_mounted_bucket(View folder) {
  const Path path(folder);
  struct statfs system = {};
  if (sys::call(SYS_statfs, path.c_str(), &system) == 0 && system.f_type == kFuseMagic) {
    files::for_each_numbered_entry(path.c_str(), [](int) {});
  }
}

}  // namespace

// Opening the file, unlike looking at its time, makes an NFS client ask the server.
View Requests::take_new(const Settings& settings) {
  Path path;
  settings.folder.for_each([&](View folder) { path.add(folder).add('/').add(shared::file_names::kRequest); });
  size_t words = 0;
  bool is_named = false;
  const sys::File file(path.c_str(), O_RDONLY | O_NOFOLLOW);
  files::for_each_record(file, ' ', [&](View word) {
    word = trim(word);
    if (word.empty()) return true;
    if (words == 0 && first(word, sizeof id_ - 1) == id_) return false;
    if (words++ == 0) {
      Text(id_, sizeof id_).add(word);
    } else {
      is_named = parse_number(word) == static_cast<uint64_t>(sys::pid());
    }
    return !is_named;
  });
  const bool may_be_stale = words == 0 && (file || file.error() != ENOENT);
  stale_looks_ = may_be_stale ? stale_looks_ + 1 : 0;
  if (may_be_stale && stale_looks_ % kLooksBetweenListings == 0) settings.folder.for_each(list_if_mounted_bucket);
  return words == 1 || is_named ? View(id_) : View();
}

}  // namespace segvcatch
