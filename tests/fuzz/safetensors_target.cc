// The input is a header, the data that follows it, and an index of shards.
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/weights/safetensors.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace shoal {
namespace {

void ReadEveryTensor(const Safetensors& checkpoint, size_t file_bytes) {
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    size_t elements = 1;
    for (const int64_t extent : tensor.shape) {
      CHECK_GE(extent, 0);
      elements *= extent;
    }
    CHECK_LE(tensor.offset + elements, file_bytes);
    if (tensor.type > Safetensors::Type::kI64) continue;
    std::vector<double> values(elements);
    CHECK_OK(checkpoint.Read(tensor, 0, absl::MakeSpan(values)));
    if (!Safetensors::IsWeightType(tensor.type)) continue;
    std::vector<Bf16> weights(elements);
    CHECK_OK(checkpoint.Read(tensor, 0, absl::MakeSpan(weights)));
  }
}

}  // namespace

bool FuzzSafetensors(std::string_view input) {
  static const ScratchFolder folder;
  const auto [header, data, index] = PartsOf<3>(input);
  const uint64_t header_bytes = header.size();
  const std::string_view length(reinterpret_cast<const char*>(&header_bytes), 8);
  // A zero byte says that the input has a length of its own.
  const bool is_whole_file = absl::StrContains(input.substr(0, 8), '\0');
  const std::string file = is_whole_file ? std::string(input) : absl::StrCat(length, header, data);
  folder.Write("model.safetensors", file);
  folder.Write("model.safetensors.index.json", index);

  const auto weights = Safetensors::Open(folder.path());
  if (weights.ok()) ReadEveryTensor(*weights, file.size());
  const auto trace = Safetensors::OpenData(folder.path() / "model.safetensors");
  if (trace.ok()) ReadEveryTensor(*trace, file.size());
  return trace.ok();
}

}  // namespace shoal
