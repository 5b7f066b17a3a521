// Reads Python objects with no GIL and no Python API. An object is an address, which may hold anything; a function
// that cannot read it gives 0 or false. Like all of cpython/ but the C files, it may be used in a signal handler.
#pragma once

#include "cpython/layout.h"
#include "safe/memory.h"

namespace segvcatch::cpython {

using Object = uint64_t;

constexpr uint64_t kWord = sizeof(Object);
constexpr int kMaxBases = 32;

// Set once at import.
inline PythonLayout layout;
inline PythonRuntime runtime;

Object type_of(Object object);  // 0 unless it points to a real type
bool has_type_flag(Object object, uint64_t flag);
bool has_type_named(Object object, View name);
bool add_type_name(Object type, Text& name);  // "numpy.int64"
// `type` itself or the base whose layout it extends, by tp_name. A class statement leaves the module out of that.
Object base_named(Object type, View name);
int64_t reference_count(Object object);
bool is_freed(Object object);

// In UTF-8. A surrogate that stands for an undecodable byte becomes that byte again.
bool add_str(Object object, Text& text);
bool str_equals(Object object, View ascii);
bool is_interned(Object str);  // as the names and the one-word literals in source code are
bool is_negative(Object integer);
bool read_int(Object object, int64_t& value);
int64_t size_of(Object object);
Object item_of(Object tuple_or_list, int64_t index);

class DictItems {
 public:
  static DictItems of_dict(Object dict);
  static DictItems of_attributes(Object instance);

  bool next(Object& key, Object& value);
  Object find(View key);
  // By the key's address, which is enough for the interned names in code.
  Object find_same(Object key);
  // Looks first where the key was last time, and notes where it is now.
  Object find(View key, uint64_t& last_index);

 private:
  DictItems() = default;
  DictItems(uint64_t keys, uint64_t values);

  uint64_t first_key_ = 0;
  uint64_t entry_size_ = 0;
  uint64_t split_values_ = 0;
  uint64_t count_ = 0;
  uint64_t index_ = 0;
};

// From the instance's dictionary or its __slots__.
Object attribute_of(Object instance, View name);

// A global of a module that the main interpreter has imported.
Object module_global(View module, View name);

}  // namespace segvcatch::cpython
