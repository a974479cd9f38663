#include "kernels/cpu/programs.h"

namespace shoal::cpu {
namespace {

struct LoneThread {
  static constexpr int first() { return 0; }
  static constexpr int stride() { return 1; }
  static constexpr float Sum(float value) { return value; }
};

}  // namespace

void RunProgram(const Op& op, ThreadPool& pool) {
  std::visit(
      [&]<typename Program>(const Program& program) {
        if constexpr (RowProgram<Program>) {
          const int parts = program.parts();
          pool.ForEachRow(*program.count.address() * parts,
                          [&](int task) { program.Run(task / parts, task % parts, LoneThread()); });
        }
      },
      op);
}

}  // namespace shoal::cpu
