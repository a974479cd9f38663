// The operators of layers that keep a state, and the row programs round them.
#include <numeric>

#include "tests/unit/kernels/kernel_test.h"

namespace shoal {
namespace {

using Doubles = std::vector<double>;

constexpr float kNormEpsilon = 1e-3F;

double SigmoidOf(double value) { return 1 / (1 + std::exp(-value)); }

// To a root mean square of 1.
Doubles Levelled(Doubles values, double epsilon) {
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  for (double& value : values) value /= std::sqrt(squares / std::ssize(values) + epsilon);
  return values;
}

void Turn(double* pair, double cosine, double sine) {
  pair[1] = pair[1] * cosine + std::exchange(pair[0], pair[0] * cosine - pair[1] * sine) * sine;
}

// For sums of many terms of about the size 1.
void Expect(Estimates& to, const Doubles& values, double rounding = 0) {
  for (const double value : values) to.push_back(Estimate{value, 2e-5}.Rounded(rounding));
}

// Every step has two sequences with the same tokens, in pages of their own that start as NaN.
class StateTest : public KernelTest {
 protected:
  void Start(int length, int cells, size_t cell_bytes) {
    token_pages_ = CeilDiv(length, kPageTokens);
    state_pages_ = CeilDiv(cells, 2);
    table_.resize(2 * (token_pages_ + 2 * state_pages_));
    std::iota(table_.begin(), table_.end(), 0);
    dice.Shuffle(table_);
    const size_t page_bytes = 2 * cell_bytes + 16;
    sequences = {.chunk_count = Count(2),
                 .page_table = Put(table_),
                 .pages = Blank<std::byte>(table_.size() * page_bytes).values,
                 .page_bytes = page_bytes,
                 .cell_bytes = cell_bytes};
  }

  void Schedule(Piece piece) {
    flipped_ = 1 - flipped_;
    std::vector<Chunk> chunks;
    for (const int index : {0, 1}) {
      const int first_page = index * static_cast<int>(table_.size()) / 2;
      const int state = first_page + token_pages_;
      chunks.push_back({index * piece.rows, piece.rows, piece.first, first_page,
                        state + flipped_ * state_pages_, state + (1 - flipped_) * state_pages_});
    }
    sequences.chunks = Put(chunks);
    count = Count(2 * piece.rows);
  }

  template <typename T>
  static std::vector<T> Twice(Piece piece, const std::vector<T>& all, int width) {
    std::vector<T> rows = piece.Of(all, width);
    Append(rows, piece.Of(all, width));
    return rows;
  }
  DeviceRows<float> PutTwice(Piece piece, const Floats& all, int width) {
    return {Put(Twice(piece, all, width)), width};
  }
  static Floats Once(const Floats& both) {
    const auto half = static_cast<int>(both.size() / 2);
    EXPECT_TRUE(SameBits(Piece{0, 1}.Of(both, half), Piece{1, 1}.Of(both, half)));
    return Piece{0, 1}.Of(both, half);
  }

  // As the first sequence has them.
  Floats SummariesIn(const Summaries& summaries, int length) {
    Floats values;
    for (int last = summaries.ratio - 1; last < length; last += summaries.ratio) {
      const size_t bytes = summaries.size * sizeof(Bf16);
      const size_t offset = table_[last / kPageTokens] * sequences.page_bytes +
                            summaries.page_offset + last % kPageTokens / summaries.ratio * bytes;
      Append(values, Get(DeviceRows<Bf16>{sequences.pages.Slice(offset, bytes).As<Bf16>()}));
    }
    return values;
  }

  Sequences sequences;
  DeviceCount count;

 private:
  Ints table_;
  int token_pages_ = 0;
  int state_pages_ = 0;
  int flipped_ = 0;
};

class DeltaNetTest : public StateTest {
 protected:
  static constexpr int kTaps = 4;
  static constexpr int kLength = 37;

  void Check(const DeltaShape& shape) {
    shape_ = shape;
    const int heads = shape.value_heads;
    in_ = Random(kLength * shape.channels(), 2);
    taps_ = Random(shape.channels() * kTaps);
    gates_ = Random(kLength * 2 * heads, 4);
    biases_ = Random(heads);
    speeds_ = Random(heads, 0.2F);
    for (float& speed : speeds_) speed = std::abs(speed);
    const int conv_cells = CeilDiv(2 * shape.key_heads + heads, 2);
    Start(kLength, conv_cells + heads, sizeof(float) * shape.key_size * shape.value_size);

    const Floats out = Invariant(kLength, [&](Piece piece) {
      Schedule(piece);
      const PrepareDeltaInputs prepare{count,
                                       sequences,
                                       /*first_cell=*/0,
                                       /*heads_per_cell=*/2,
                                       shape,
                                       PutTwice(piece, in_, shape.channels()),
                                       Put(taps_),
                                       Blank<float>(2 * piece.rows, shape.channels()),
                                       PutTwice(piece, gates_, 2 * heads),
                                       Put(biases_),
                                       Put(speeds_)};
      backend->Enqueue(prepare);
      return Once(OutputOf(DeltaRule{sequences, conv_cells, shape, prepare.out, prepare.gates,
                                     Blank<float>(2 * piece.rows, shape.values())}));
    });
    EXPECT_TRUE(Close(out, Twin()));
  }

 private:
  Doubles Convolved(int token, int first, int size) const {
    Doubles values;
    for (int channel = first; channel < first + size; ++channel) {
      double sum = 0;
      for (int age = 0; age < kTaps && age <= token; ++age)
        sum += taps_[(channel + 1) * kTaps - 1 - age] *
               in_[(token - age) * shape_.channels() + channel];
      values.push_back(sum * SigmoidOf(sum));
    }
    return values;
  }

  Estimates Twin() const {
    const auto [key_heads, heads, keys, values] = shape_;
    std::vector states(heads * values, Doubles(keys));
    Estimates expected;
    for (int task = 0; task < kLength * heads; ++task) {
      const int token = task / heads;
      const int head = task % heads;
      const int first_key = head / (heads / key_heads) * keys;
      const Doubles query = Levelled(Convolved(token, first_key, keys), 1e-6 / keys);
      Doubles key = Levelled(Convolved(token, shape_.keys() + first_key, keys), 1e-6 / keys);
      for (double& element : key) element /= std::sqrt(keys);
      const Doubles value = Convolved(token, 2 * shape_.keys() + head * values, values);
      const float* const gates = &gates_[token * 2 * heads + head];
      const double decay =
          std::pow(1 + std::exp(1.0 * gates[heads] + biases_[head]), -speeds_[head]);
      for (int column = 0; column < values; ++column) {
        Doubles& state = states[head * values + column];
        for (double& element : state) element *= decay;
        const double known = std::inner_product(key.begin(), key.end(), state.begin(), 0.0);
        for (int k = 0; k < keys; ++k)
          state[k] += key[k] * (value[column] - known) * SigmoidOf(gates[0]);
        Expect(expected,
               {std::inner_product(query.begin(), query.end(), state.begin(), 0.0) / keys});
      }
    }
    return expected;
  }

  DeltaShape shape_;
  Floats in_, taps_, gates_, biases_, speeds_;
};

INSTANTIATE_TEST_SUITE_P(Targets, DeltaNetTest, EveryTarget(), TargetName);

TEST_P(DeltaNetTest, InAnyChunks) {
  Check({2, 6, 48, 80});
  Check({1, 1, kMaxDeltaHeadSize, kMaxDeltaHeadSize});
}

class SparseAttentionTest : public StateTest {
 protected:
  struct Layer {
    int length, heads, size, window, ratio, most_chosen;
  };

  void Check(const Layer& new_layer) {
    layer_ = new_layer;
    const auto [length, heads, size, window, ratio, most_chosen] = layer_;
    summaries_ = {.page_offset = 16, .size = size, .ratio = ratio};
    in_ = Random(length * 2 * width(), 3);
    biases_ = Random(ratio * width());
    weight_ = Random(size);
    keys_ = Random(length * size);
    queries_ = Random(length * heads * size);
    index_weights_ = Random(length * heads);
    sinks_ = Random(heads, 3);
    Start(length, 1, sizeof(Bf16) * window * size + sizeof(Summarize::Mean) * width());

    const Floats out = Invariant(length, [&](Piece piece) { return Compute(piece); });
    const Floats summaries = SummariesIn(summaries_, length);
    EXPECT_TRUE(Close(summaries, SummariesTwin()));
    for (int token = length - 1; token >= 0; token -= 7) {
      ASSERT_TRUE(Close(Piece{token, 1}.Of(out, heads * size), AttentionTwin(token, summaries)))
          << token;
    }
  }

 private:
  static constexpr float kScale = 0.5;

  bool overlaps() const { return layer_.most_chosen > 0; }
  int width() const { return (overlaps() ? 2 : 1) * layer_.size; }

  Floats Compute(Piece piece) {
    const auto [length, heads, size, window, ratio, most_chosen] = layer_;
    Schedule(piece);
    const int rows = 2 * piece.rows;
    backend->Enqueue(Summarize{count, sequences, 0, sizeof(Bf16) * window * size, summaries_,
                               overlaps(), PutTwice(piece, in_, 2 * width()), Put(biases_),
                               Put(weight_), kNormEpsilon, Put(frequencies_),
                               Blank<float>(rows, size)});
    Ints positions(length);
    std::iota(positions.begin(), positions.end(), 0);
    AttendToList attend{count,
                        {sequences, Put(Twice(piece, positions, 1)),
                         PutBf16(Twice(piece, keys_, size), size), 0, window, summaries_},
                        kScale,
                        Put(sinks_),
                        PutBf16(Twice(piece, queries_, heads * size), heads * size),
                        Blank<Bf16>(rows, heads * size)};
    if (overlaps()) {
      attend.keys.chosen = Blank<int32_t>(rows, most_chosen);
      backend->Enqueue(ChooseSummaries{count, sequences, summaries_, length / ratio, attend.queries,
                                       PutTwice(piece, index_weights_, heads), attend.keys.chosen});
    }
    backend->Enqueue(SlideWindow{sequences.chunk_count, attend.keys});
    return Once(OutputOf(attend));
  }

  Estimates SummariesTwin() const {
    const int size = layer_.size;
    const int ratio = layer_.ratio;
    Estimates expected;
    for (int first = 0; first + ratio <= layer_.length; first += ratio) {
      Doubles means(size);
      for (int channel = 0; channel < size; ++channel) {
        double total = 0;
        for (int token = std::max(first - (overlaps() ? ratio : 0), 0); token < first + ratio;
             ++token) {
          const int own = channel + (overlaps() && token >= first ? size : 0);
          const float* const row = &in_[token * 2 * width() + own];
          const double share =
              std::exp(1.0 * row[width()] + biases_[token % ratio * width() + own]);
          total += share;
          means[channel] += share * row[0];
        }
        means[channel] /= total;
      }
      means = Levelled(means, kNormEpsilon);
      for (int channel = 0; channel < size; ++channel) means[channel] *= weight_[channel];
      for (int pair = 0; pair < std::ssize(frequencies_); ++pair) {
        const double angle = static_cast<float>(first) * frequencies_[pair];
        Turn(&means[size - 2 * (frequencies_.size() - pair)], std::cos(angle), std::sin(angle));
      }
      Expect(expected, means, kBf16Error);
    }
    return expected;
  }

  std::vector<const float*> KeysOf(int token, const Floats& summaries) const {
    const auto [length, heads, size, window, ratio, most_chosen] = layer_;
    std::vector<std::pair<double, const float*>> ranked;
    for (int index = 0; index < (token + 1) / ratio; ++index) {
      ranked.emplace_back(0, &summaries[index * size]);
      for (int head = token * heads; head < (token + 1) * heads; ++head) {
        const double score = Dot(&queries_[head * size], ranked.back().second, size).value;
        ranked.back().first -= index_weights_[head] * std::max(score, 0.0);
      }
    }
    std::ranges::sort(ranked);
    if (overlaps()) ranked.resize(std::min<size_t>(ranked.size(), most_chosen));
    std::vector<const float*> keys;
    keys.reserve(ranked.size() + window);
    for (const auto& [rank, key] : ranked) keys.push_back(key);
    for (int other = std::max(token + 1 - window, 0); other <= token; ++other)
      keys.push_back(&keys_[other * size]);
    return keys;
  }

  Estimates AttentionTwin(int token, const Floats& summaries) const {
    const int size = layer_.size;
    const std::vector<const float*> keys = KeysOf(token, summaries);
    Estimates expected;
    for (int head = 0; head < layer_.heads; ++head) {
      Estimates sums(size);
      double total = std::exp(sinks_[head]);
      for (const float* const key : keys) {
        const double share = std::exp(
            kScale * Dot(&queries_[(token * layer_.heads + head) * size], key, size).value);
        total += share;
        for (int i = 0; i < size; ++i)
          sums[i] = {sums[i].value + share * key[i], sums[i].error + share * std::abs(key[i])};
      }
      // Shares are rounded to BF16 before they meet the values.
      for (const auto& [value, magnitude] : sums) {
        expected.push_back(
            Estimate{value / total, 1.1 * kBf16Error * magnitude / total}.Rounded(kBf16Error));
      }
    }
    return expected;
  }

  const Floats frequencies_ = {1, 0.1F, 0.003F};
  Layer layer_{};
  Summaries summaries_;
  Floats in_, biases_, weight_, keys_, queries_, index_weights_, sinks_;
};

INSTANTIATE_TEST_SUITE_P(Targets, SparseAttentionTest, EveryTarget(), TargetName);

// With so few heads many scores tie at zero.
TEST_P(SparseAttentionTest, OverChosenSummaries) { Check({275, 3, 24, 9, 4, 29}); }
TEST_P(SparseAttentionTest, OverAllSummaries) { Check({131, 2, 40, 70, 128, 0}); }
TEST_P(SparseAttentionTest, AtThePublishedSizes) {
  Check({21, kMaxIndexHeads, kMaxIndexSize, 16, 4, 2});
  Check({5, 70, kMaxHeadSize, 16, 2, 0});
}

class RowProgramTest : public KernelTest {
 protected:
  static constexpr int kRows = 5;

  DeviceRows<float> PutRows(const Floats& values) {
    return {Put(values), static_cast<int>(values.size()) / kRows};
  }
  static Doubles RowOf(const Floats& values, int row, int width) {
    return {&values[row * width], &values[row * width] + width};
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, RowProgramTest, EveryTarget(), TargetName);

TEST_P(RowProgramTest, GatesWithAndWithoutANorm) {
  constexpr int kSize = 48, kWidth = 3 * kSize;
  const Floats in = Random(kRows * kWidth);
  const Floats gates = Random(kRows * kWidth, 6);
  const Floats weight = Random(kSize);
  Estimates gated;
  Estimates normalized;
  for (int i = 0; i < kRows * kWidth; ++i) {
    const double level = Levelled(RowOf(in, i / kSize, kSize), kNormEpsilon)[i % kSize];
    Expect(gated, {in[i] * SigmoidOf(gates[i])}, kBf16Error);
    Expect(normalized, {level * weight[i % kSize] * gates[i] * SigmoidOf(gates[i])}, kBf16Error);
  }
  const GateRows op{Count(kRows), PutRows(gates), /*elementwise=*/true, PutBf16(in, kWidth)};
  backend->Enqueue(op);
  EXPECT_TRUE(Close(Get(op.values), gated));
  EXPECT_TRUE(Close(OutputOf(NormAndGate{Count(kRows), PutRows(in), Put(weight), kNormEpsilon,
                                         op.gates, Blank<Bf16>(kRows, kWidth)}),
                    normalized));
}

TEST_P(RowProgramTest, HeadsTurnAndTurnBack) {
  constexpr int kSize = 70, kHeads = 3, kPairs = 4;
  const Floats in = Random(kRows * kHeads * kSize);
  const Floats weight = Random(kSize);
  const Floats rotary = Random(kRows * 2 * kPairs);
  const auto turn = [&](Doubles head, int row, int direction, Estimates& to) {
    const float* const angles = &rotary[row * 2 * kPairs];
    for (int pair = 0; pair < kPairs; ++pair)
      Turn(&head[kSize - 2 * (kPairs - pair)], angles[pair],
           1.0 * direction * angles[kPairs + pair]);
    Expect(to, head, kBf16Error);
  };
  const TurnHeads op{Count(kRows),
                     kSize,
                     PutRows(in),
                     kNormEpsilon,
                     Put(weight),
                     PutRows(rotary),
                     Blank<Bf16>(kRows, kHeads * kSize)};
  const Floats turned = OutputOf(op);
  backend->Enqueue(TurnHeadsBack{op.count, kSize, op.rotary, op.out});
  Estimates there;
  Estimates back;
  for (int head = 0; head < kRows * kHeads; ++head) {
    Doubles values = Levelled(RowOf(in, head, kSize), kNormEpsilon);
    for (int i = 0; i < kSize; ++i) values[i] *= weight[i];
    turn(values, head / kHeads, 1, there);
    turn(RowOf(turned, head, kSize), head / kHeads, -1, back);
  }
  EXPECT_TRUE(Close(turned, there));
  EXPECT_TRUE(Close(Get(op.out), back));
}

// By the stream that it comes from, and then by that which it goes to.
Doubles BalancedFlows(Doubles flows, const StreamRule& rule) {
  const int n = rule.count;
  const auto level = [&](int line_step, int step, double epsilon) {
    for (int line = 0; line < n; ++line) {
      double total = epsilon;
      for (int i = 0; i < n; ++i) total += flows[line * line_step + i * step];
      for (int i = 0; i < n; ++i) flows[line * line_step + i * step] /= total;
    }
  };
  for (double& flow : flows) flow = std::exp(flow);
  level(n, 1, 0);
  for (double& flow : flows) flow += rule.epsilon;
  for (int round = 0; round < rule.balancing_rounds; ++round) {
    if (round > 0) level(n, 1, rule.epsilon);
    level(1, n, rule.epsilon);
  }
  return flows;
}

TEST_P(RowProgramTest, StreamsAreGatheredAndSpread) {
  constexpr int kSize = 530;
  for (const int n : {3, kMaxResidualStreams}) {
    const StreamRule rule{n, /*balancing_rounds=*/3, /*epsilon=*/0.01F};
    const Floats streams = Random(kRows * n * kSize);
    const Floats added = Random(kRows * kSize);
    const Floats logits = Random(kRows * (2 + n) * n, 2);
    const Floats scales = {0.5, 1.5, 2};
    const Floats biases = Random((2 + n) * n);
    Estimates gathered;
    Estimates spread;
    Estimates normalized;
    for (int row = 0; row < kRows; ++row) {
      Doubles mix = RowOf(logits, row, (2 + n) * n);
      for (int i = 0; i < std::ssize(mix); ++i)
        mix[i] = mix[i] * scales[std::min(i / n, 2)] + biases[i];
      const Doubles flows = BalancedFlows({mix.begin() + 2 * n, mix.end()}, rule);
      const Doubles before = RowOf(streams, row, n * kSize);
      Doubles read(kSize);
      Doubles after(n * kSize);
      for (int i = 0; i < n * kSize; ++i) {
        const int to = i / kSize;
        read[i % kSize] += (SigmoidOf(mix[to]) + rule.epsilon) * before[i];
        after[i] = 2 * SigmoidOf(mix[n + to]) * added[row * kSize + i % kSize];
        for (int from = 0; from < n; ++from)
          after[i] += flows[from * n + to] * before[from * kSize + i % kSize];
      }
      Expect(gathered, read);
      Expect(spread, after);
      Expect(normalized, Levelled(after, kNormEpsilon), kBf16Error);
    }
    const SpreadToStreams op{Count(kRows),
                             rule,
                             {PutRows(logits), Put(scales), Put(biases)},
                             PutRows(added),
                             PutRows(streams),
                             kNormEpsilon,
                             Blank<Bf16>(kRows, n * kSize)};
    EXPECT_TRUE(Close(
        OutputOf(GatherStreams{op.count, rule, op.mix, op.streams, Blank<float>(kRows, kSize)}),
        gathered));
    backend->Enqueue(op);
    EXPECT_TRUE(Close(Get(op.streams), spread));
    EXPECT_TRUE(Close(Get(op.normalized), normalized));
    EXPECT_EQ(Get(op.added), Floats(kRows * kSize));
  }
}

}  // namespace
}  // namespace shoal
