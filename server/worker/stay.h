#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "server/worker/device_state.h"
#include "server/worker/grammar_loader.h"
#include "server/worker/mesh.h"
#include "server/worker/preparer.h"
#include "server/worker/stepper.h"
#include "server/worker/wire.h"

namespace shoal {

// One stay of a worker in a group: its threads, its links and its requests. It hands each of the
// coordinator's commands to the thread that carries it out, and waits for none.
class Stay {
 public:
  // `fail` is called, from any thread, if the stay cannot go on.
  Stay(const wire::Welcome& welcome, DeviceState& device, const WeightSource& checkpoint,
       Reporter report, std::function<void(absl::Status)> fail);
  ~Stay();

  // For one thread.
  void Obey(const wire::ToWorker& message);

  wire::FromWorker Heartbeat() const { return stepper_.Heartbeat(); }

 private:
  GpuAccess AccessFor(bool near) const;
  Mesh::Hooks MeshHooks();
  void OnStepThread(absl::AnyInvocable<void()> task) { stepper_.mailbox().Post(std::move(task)); }
  void Start(const wire::Start& start);

  // These run on the step thread.
  void ApplyShare(const wire::Share& share);
  void LimitKv();
  void Cancel(SequenceId id);
  void Export(SequenceId id);
  void Import(const wire::Kv& kv);
  void EndImport(SequenceId id, bool copied);

  const wire::Welcome welcome_;
  const All2All all2all_;
  DeviceState& device_;
  const Reporter report_;

  // The step thread's.
  wire::Share share_;
  size_t expert_bytes_;  // With the spare slots.
  std::map<SequenceId, BlobExchange::JobId> imports_;
  std::set<SequenceId> awaiting_grammar_;

  // Each thread is stopped before those that it waits for.
  const std::unique_ptr<LinkFactory> link_factory_;
  Stepper stepper_;
  Mesh mesh_;
  std::optional<Preparer> preparer_;
  GrammarLoader grammars_;
};

}  // namespace shoal
