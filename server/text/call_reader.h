#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// A call, or what it has gained.
struct CallDelta {
  int index = 0;
  std::optional<std::string> name;  // In its first delta.
  std::string arguments;

  bool operator==(const CallDelta&) const = default;
};

// Adds to the last of `calls` if it is call `index`, or else adds a delta for that call.
void AppendArguments(int index, std::string_view json, std::vector<CallDelta>& calls);

// Reads what follows one opener, a byte at a time. A call begins once its name is known, and its
// arguments are passed on as they are written.
class CallReader {
 public:
  virtual ~CallReader() = default;

  // Returns false once the calls are over, whether well or badly. Adds to `calls`.
  bool Push(char byte, std::vector<CallDelta>& calls);

  // What it has read that is part of no call. That is everything, until a call has begun.
  std::string_view unclaimed() const { return unclaimed_; }
  int next_index() const { return next_index_; }
  bool mid_arguments() const { return named && !arguments_done; }

 protected:
  CallReader(std::string_view closer, int first_index)
      : closer_(closer), next_index_(first_index) {}

  // Takes each byte up to EndCalls(). Returns false if it cannot be part of a call.
  virtual bool Read(char byte, std::vector<CallDelta>& calls) = 0;

  void BeginCall(std::string name, std::vector<CallDelta>& calls);
  void AddArguments(std::string_view json, std::vector<CallDelta>& calls) const;
  // Counts all that it has read as part of a call.
  void Claim() { unclaimed_.clear(); }
  // Returns whether there is a closer still to read.
  bool EndCalls();
  std::string_view closer() const { return closer_; }

  bool named = false;
  bool arguments_done = false;

 private:
  bool InCloser();

  const std::string_view closer_;
  int next_index_;
  bool in_closer_ = false;
  std::string unclaimed_;
};

}  // namespace shoal
