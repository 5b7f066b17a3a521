#include "watch/request.h"

#include "safe/files.h"
#include "shared/file_names.h"

namespace segvcatch {

// Opening the file, unlike looking at its time, makes an NFS client ask the server.
View Requests::take_new(const Settings& settings) {
  Path path;
  settings.folder.for_each([&](View folder) { path.add(folder).add('/').add(shared::file_names::kRequest); });
  size_t words = 0;
  bool is_named = false;
  files::for_each_record(sys::File(path.c_str(), O_RDONLY | O_NOFOLLOW), ' ', [&](View word) {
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
  return words == 1 || is_named ? View(id_) : View();
}

}  // namespace segvcatch
