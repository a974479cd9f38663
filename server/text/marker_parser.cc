#include "server/text/marker_parser.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "server/text/json_call_reader.h"
#include "server/text/section_call_reader.h"
#include "server/text/tag_call_reader.h"

namespace shoal {
namespace {

// So that endless whitespace is neither held back nor scanned again and again.
constexpr size_t kMostBlanks = 64;

// Where the whitespace before `end` begins.
size_t BlanksBefore(std::string_view text, size_t end) {
  size_t begin = end;
  while (begin > 0 && end - begin < kMostBlanks && absl::ascii_isspace(text[begin - 1])) --begin;
  return begin;
}

std::unique_ptr<CallReader> NewCallReader(const OutputRules& rules, int first_index) {
  const CallFormat& calls = *rules.calls;
  if (calls.tags != nullptr) {
    return std::make_unique<TagCallReader>(*calls.tags, calls.closer, first_index,
                                           rules.schemas.get());
  }
  if (calls.section != nullptr) {
    return std::make_unique<SectionCallReader>(*calls.section, calls.closer, first_index);
  }
  return std::make_unique<JsonCallReader>(calls.closer, first_index);
}

}  // namespace

MarkerParser::MarkerParser(const OutputRules& rules) : rules_(rules) {
  if (rules.reasoning == nullptr) Begin(Part::kContent);
  if (rules.reasoning != nullptr && rules.starts_reasoning) Begin(Part::kReasoning);
  skips_blanks_ |= rules.follows_reasoning && !rules.shaped_content;
}

void MarkerParser::Begin(Part part) {
  skips_blanks_ = part == Part::kReasoning || part_ == Part::kReasoning;
  part_ = part;
  markers_.clear();
  if (rules_.calls != nullptr && (part == Part::kContent || rules_.calls->ends_reasoning)) {
    markers_ = rules_.calls->openers();
  }
  if (part == Part::kReasoning) markers_.push_back(rules_.reasoning->closer);
}

void MarkerParser::Push(std::string_view piece, MessageDelta& out) {
  for (const char byte : piece) Read(byte, out);
  if (part_ != Part::kStart) Release(part_ == Part::kReasoning ? out.reasoning : out.content);
}

void MarkerParser::Finish(MessageDelta& out) {
  if (reader_) held_ = EndCalls();
  (part_ == Part::kReasoning ? out.reasoning : out.content) += std::exchange(held_, {});
}

void MarkerParser::Read(char byte, MessageDelta& out) {
  if (reader_) return ReadCall(byte, out);
  if (skips_blanks_ && absl::ascii_isspace(byte)) return;
  skips_blanks_ = false;
  held_ += byte;
  if (part_ == Part::kStart) return ReadStart(out);

  for (const std::string_view marker : markers_) {
    if (!held_.ends_with(marker)) continue;
    std::string last = held_.substr(BlanksBefore(held_, held_.size() - marker.size()));
    held_.resize(held_.size() - last.size());
    if (part_ == Part::kReasoning) {
      out.reasoning += std::exchange(held_, {});
      Begin(Part::kContent);
      if (marker == rules_.reasoning->closer) return;
    }
    if (rules_.shaped_content && (has_content_ || !held_.empty())) {
      held_ += last;
      return;
    }
    out.content += std::exchange(held_, {});
    opener_ = std::move(last);
    reader_ = NewCallReader(rules_, calls_);
    return;
  }
}

void MarkerParser::ReadStart(MessageDelta& out) {
  const std::string_view text = absl::StripLeadingAsciiWhitespace(held_);
  if (text == rules_.reasoning->opener) {
    held_.clear();
    Begin(Part::kReasoning);
  } else if (!rules_.reasoning->opener.starts_with(text) || held_.size() > kMostBlanks) {
    Begin(Part::kContent);
    for (const char byte : std::exchange(held_, {})) Read(byte, out);
  }
}

void MarkerParser::ReadCall(char byte, MessageDelta& out) {
  if (reader_->Push(byte, out.calls)) return;
  // Its last bytes may begin the next opener.
  held_ = EndCalls();
  skips_blanks_ = held_.empty();
}

// Returns the text that was no call.
std::string MarkerParser::EndCalls() {
  std::string rest = reader_->next_index() == calls_ ? opener_ : "";
  rest += reader_->unclaimed();
  calls_ = reader_->next_index();
  broke_call_ |= reader_->mid_arguments();
  reader_.reset();
  return rest;
}

void MarkerParser::Release(std::string& text) {
  size_t keep = held_.size();
  for (const std::string_view marker : markers_) {
    keep = std::min(keep, BlanksBefore(held_, held_.size() - UnfinishedMarker(held_, marker)));
  }
  has_content_ |= part_ == Part::kContent && keep > 0;
  text.append(held_, 0, keep);
  held_.erase(0, keep);
}

}  // namespace shoal
