#pragma once

#include <regex>
#include <string>
#include <vector>

#include "engine/models/config.h"
#include "kernels/weight_format.h"

namespace shoal {

// Which of a checkpoint's matrices are published as codes, by its quantization_config.
class Coding {
 public:
  // Refuses every other format by name.
  Coding(ModelConfig& config, const std::vector<std::string>& never_coded);

  // For the matrix of a linear layer.
  WeightFormat FormatOf(const std::string& tensor) const;

 private:
  // Modules by whole parts of their names, or by a pattern after "re:".
  struct Modules {
    void Add(ModelConfig& config, const std::vector<std::string>& entries);
    bool Contain(const std::string& module) const;

    std::vector<std::string> names;
    std::vector<std::regex> patterns;
  };

  void ReadCompressedTensors(ModelConfig& config);

  WeightFormat format_ = WeightFormat::kBf16;
  bool experts_in_fp4_ = false;
  Modules targets_;  // With none, all are.
  Modules exceptions_;
};

}  // namespace shoal
