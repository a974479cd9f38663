#include "server/text/json_file.h"

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <iterator>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;

constexpr uintmax_t kMaxFileMib = 128;
constexpr size_t kMaxDepth = 64;

// Builds a document from the parser's events. The library's own builder searches an ordered object
// for every key that it adds, and puts no bound on depth.
class DocumentBuilder final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string&) override { return Add(value); }
  bool string(std::string& value) override { return Add(value); }
  bool binary(binary_t&) override { return false; }
  bool start_array(size_t) override { return Open(); }
  bool start_object(size_t) override { return Open(); }

  bool key(std::string& name) override {
    keys_.push_back(name);
    return true;
  }

  bool end_array() override {
    const auto first = values_.end() - Close();
    Json array = Json::array_t(std::move_iterator(first), std::move_iterator(values_.end()));
    values_.erase(first, values_.end());
    return Add(std::move(array));
  }

  bool end_object() override {
    const size_t count = Close();
    const auto keys = keys_.end() - count;
    const auto values = values_.end() - count;
    Json::object_t members;
    members.reserve(count);
    absl::flat_hash_map<std::string_view, size_t> positions(count);
    for (size_t i = 0; i < count; ++i) {
      const auto [position, is_new] = positions.try_emplace(keys[i], members.size());
      if (is_new) members.emplace_back(keys[i], nullptr);
      members.data()[position->second].second = std::move(values[i]);
    }
    keys_.erase(keys, keys_.end());
    values_.erase(values, values_.end());
    return Add(std::move(members));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    // Drop the library's error number, and its quote of the input, which can be of any size.
    const std::string_view message = error.what();
    const size_t begin = message.find(' ') + 1;
    error_ = message.substr(begin, message.find("; last read") - begin).substr(0, 200);
    return false;
  }

  Json TakeDocument() { return std::move(values_.back()); }
  const std::string& error() const { return error_; }

 private:
  bool Add(Json value) {
    values_.push_back(std::move(value));
    return true;
  }

  bool Open() {
    starts_.push_back(values_.size());
    if (starts_.size() > kMaxDepth) error_ = absl::StrCat("nested more than ", kMaxDepth, " deep");
    return error_.empty();
  }

  // Returns how many values the innermost container has.
  size_t Close() {
    const size_t count = values_.size() - starts_.back();
    starts_.pop_back();
    return count;
  }

  // The contents of all open containers, outermost first, and where in `values_` each starts.
  std::vector<std::string> keys_;
  std::vector<Json> values_;
  std::vector<size_t> starts_;
  std::string error_;
};

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  DocumentBuilder builder;
  if (!Json::sax_parse(text, &builder)) {
    return absl::InvalidArgumentError(absl::StrCat("invalid JSON: ", builder.error()));
  }
  return builder.TakeDocument();
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  const std::string failure = absl::StrCat("cannot read ", path.string());
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), failure);
  if (size > kMaxFileMib << 20) {
    return absl::InvalidArgumentError(absl::StrCat(failure, ": larger than ", kMaxFileMib, " MiB"));
  }
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "rbe"));
  if (!file) return absl::ErrnoToStatus(errno, failure);
  std::string text(size, '\0');
  text.resize(std::fread(text.data(), 1, size, file.get()));
  if (std::ferror(file.get())) return absl::ErrnoToStatus(errno, failure);
  return text;
}

absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<Json> document = ParseJson(text);
  if (document.ok()) return document;
  return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", document.status().message()));
}

absl::StatusOr<Json> ReadOptionalObject(const std::filesystem::path& path) {
  absl::StatusOr<Json> json = ReadJsonFile(path);
  if (absl::IsNotFound(json.status())) return Json::object();
  if (json.ok() && !json->is_object()) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " must hold an object"));
  }
  return json;
}

}  // namespace shoal
