// Finds symbols in an ordered list of shared libraries, opening each only when the search reaches it.
#pragma once

#include <dlfcn.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace aclnn {

struct Symbols {
  std::string file;  // the library that defines them all
  std::vector<void*> addresses;
};

class Loader {
 public:
  struct Library {
    std::string name;
    void* handle = nullptr;  // never closed: CANN runs its own threads
    std::string error;       // why it did not open
  };

  explicit Loader(const std::vector<std::string>& names) {
    for (const std::string& name : names) libraries_.push_back({name, nullptr, {}});
  }

  // The first library that has all of `names`. An executor means nothing to another library's launch.
  std::optional<Symbols> find(const std::vector<std::string>& names) {
    for (Library& library : libraries_) {
      if (!open(library)) continue;
      if (auto symbols = find_in(library.handle, names)) return symbols;
    }
    return std::nullopt;
  }

  const std::vector<Library>& libraries() const { return libraries_; }

 private:
  static bool open(Library& library) {
    if (!library.handle && library.error.empty()) {
      library.handle = dlopen(library.name.c_str(), RTLD_LAZY);
      if (!library.handle) library.error = dlerror();
    }
    return library.handle != nullptr;
  }

  static std::optional<Symbols> find_in(void* handle, const std::vector<std::string>& names) {
    Symbols symbols;
    for (const std::string& name : names) {
      // dlsym also searches a library's dependencies, so ask which file answered.
      void* address = dlsym(handle, name.c_str());
      Dl_info owner;
      if (!address || !dladdr(address, &owner)) return std::nullopt;
      if (!symbols.addresses.empty() && symbols.file != owner.dli_fname) return std::nullopt;
      symbols.file = owner.dli_fname;
      symbols.addresses.push_back(address);
    }
    return symbols;
  }

  std::vector<Library> libraries_;
};

// `what()` is the symbol's name.
struct MissingSymbol : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Function>
void resolve_optional(Loader& loader, const std::string& name, Function*& function) {
  const auto symbols = loader.find({name});
  function = symbols ? reinterpret_cast<Function*>(symbols->addresses[0]) : nullptr;
}

template <class Function>
void resolve(Loader& loader, const std::string& name, Function*& function) {
  resolve_optional(loader, name, function);
  if (!function) throw MissingSymbol(name);
}

}  // namespace aclnn
