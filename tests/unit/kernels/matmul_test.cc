// The operators that read packed weights, and those that take tokens to them.
#include <numeric>
#include <set>

#include "tests/unit/kernels/kernel_test.h"
#include "tests/unit/kernels/twin_matrix.h"

namespace shoal {
namespace {

INSTANTIATE_TEST_SUITE_P(Targets, KernelTest, EveryTarget(), TargetName);

struct Product {
  int rows, outputs, inputs;
};

class ProductTest : public KernelTest {
 protected:
  void CheckMatMul(const TwinMatrix& twin, const Floats& in) {
    const int outputs = twin.shape().outputs;
    const int inputs = twin.shape().inputs;
    const int rows = std::ssize(in) / inputs;
    const Floats bias = Random(outputs);
    const Floats before = Random(rows * outputs);
    const Matrix matrix = PutMatrix(twin.shape(), twin.source());
    Estimates plain;
    Estimates added;
    for (int i = 0; i < rows * outputs; ++i) {
      plain.push_back(twin.Product(i % outputs, &in[i / outputs * inputs]));
      // Without a fused multiply-add, scaling it rounds it again.
      const Estimate biased =
          Estimate{plain[i].value + bias[i % outputs], plain[i].error}.Rounded(2 * kFloatError);
      added.push_back(
          Estimate{before[i] + 0.75 * biased.value, biased.error}.Rounded(2 * kFloatError));
    }
    for (const bool adding : {false, true}) {
      const Floats out = Invariant(rows, [&](Piece piece) {
        return OutputOf(MatMul{Count(piece.rows), PutBf16(piece.Of(in, inputs), inputs), matrix,
                               adding ? Put(bias) : DeviceSpan<float>(), adding ? 0.75F : 1, adding,
                               DeviceRows<float>{Put(piece.Of(before, outputs)), outputs}});
      });
      EXPECT_TRUE(Close(out, adding ? added : plain)) << inputs << " inputs";
    }
  }

  void CheckGated(const TwinMatrix& twin, const Floats& in) {
    const int inputs = twin.shape().inputs;
    const int rows = std::ssize(in) / inputs;
    const Matrix matrix = PutMatrix(twin.shape(), twin.source());
    Estimates expected;
    for (int row = 0; row < rows; ++row) Append(expected, twin.Gated(&in[row * inputs]));
    const Floats out = Invariant(rows, [&](Piece piece) {
      return OutputOf(GatedMatMul{Count(piece.rows), PutBf16(piece.Of(in, inputs), inputs), matrix,
                                  Blank<Bf16>(piece.rows, twin.shape().outputs)});
    });
    EXPECT_TRUE(Close(out, expected)) << inputs << " inputs";
  }

  // Calls check(twin, inputs). Every other row is nearly all zeros, because in a long sum one wrong
  // weight is within the rounding of the rest.
  template <typename Check>
  void ForEachCodedProduct(bool gated, Check check) {
    for (const WeightFormat format : kCodedFormats) {
      SCOPED_TRACE(static_cast<int>(format));
      std::vector<Product> sizes = {{1, 1, 32}, {199, 37, 96}, {23, 131, 448}, {14, 19, 2880}};
      if (format == WeightFormat::kFp8) Append(sizes, {{3, 5, 2}, {9, 35, 1030}});
      for (const Product& size : sizes) {
        Floats in = Random(size.rows * size.inputs);
        for (int i = 0; i < std::ssize(in); ++i) {
          if (i / size.inputs % 2 != 0 && !dice.OneIn(size.inputs / 8 + 1)) in[i] = 0;
        }
        const bool wild = size.inputs == 96;
        check(TwinMatrix({size.outputs, size.inputs, gated, format}, dice, wild), in);
      }
    }
  }

  static constexpr Product kProducts[] = {
      {1, 1, 2}, {199, 70, 34}, {13, 131, 1030}, {197, 3, 2054}, {140, 290, 448}};
};

INSTANTIATE_TEST_SUITE_P(Targets, ProductTest, EveryTarget(), TargetName);

TEST_P(ProductTest, MatMul) {
  for (const Product& size : kProducts) {
    CheckMatMul({{size.outputs, size.inputs}, dice}, Random(size.rows * size.inputs));
  }
}

TEST_P(ProductTest, GatedMatMul) {
  for (const Product& size : kProducts) {
    CheckGated({{size.outputs, size.inputs, /*gated=*/true}, dice},
               Random(size.rows * size.inputs));
  }
}

TEST_P(ProductTest, CodedMatMul) {
  ForEachCodedProduct(/*gated=*/false, [&](const auto&... args) { CheckMatMul(args...); });
}

TEST_P(ProductTest, CodedGatedMatMul) {
  ForEachCodedProduct(/*gated=*/true, [&](const auto&... args) { CheckGated(args...); });
}

TEST_P(ProductTest, EveryCodeComesBackAtAnyScale) {
  constexpr int kOutputs = 67, kInputs = 160;
  Floats identity(kInputs * kInputs);
  for (int i = 0; i < kInputs; ++i) identity[i * kInputs + i] = 1;
  for (const WeightFormat format : kCodedFormats) {
    const TwinMatrix twin({kOutputs, kInputs, /*gated=*/false, format}, dice, /*wild=*/true);
    std::set<int> codes;
    for (int i = 0; i < kOutputs * kInputs; ++i) {
      const CodedRow row = twin.Row(i / kInputs);
      if (row.scale(i % kInputs) > 0x1p-70) codes.insert(row.code(i % kInputs));
    }
    EXPECT_EQ(codes.size(), format == WeightFormat::kFp8 ? 254 : 16);
    CheckMatMul(twin, identity);
  }
}

TEST_P(ProductTest, CodesStayPacked) {
  for (const WeightFormat format : kCodedFormats) {
    const MatrixShape shape{2880, 2880, /*gated=*/true, format};
    EXPECT_LT(backend->PackedBytes(shape), 1.05 * shape.rows() * SourceRowBytes(shape));
  }
}

// The twin takes its values from ValueOfCode(), and so may a kernel.
TEST(WeightFormatTest, CodesHaveTheirPublishedValues) {
  Floats e2m1;
  for (int code = 0; code < 16; ++code) e2m1.push_back(ValueOfCode(WeightFormat::kMxfp4, code));
  EXPECT_EQ(e2m1, (Floats{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}));
  Floats e4m3;
  for (const int code : {0x00, 0x01, 0x07, 0x08, 0x38, 0x3d, 0x7e, 0xb8}) {
    e4m3.push_back(ValueOfCode(WeightFormat::kFp8, code));
  }
  EXPECT_EQ(e4m3, (Floats{0, 0x1p-9, 0x7p-9, 0x1p-6, 1, 1.625, 448, -1}));
}

// Random codes and inputs cancel, and so would hide a sum that overflows.
TEST_P(ProductTest, TheLargestCodesAddUp) {
  constexpr int kInputs = 128;
  for (const auto& [format, byte] : {std::pair(WeightFormat::kFp8, 0x7e),
                                     {WeightFormat::kMxfp4, 0x77},
                                     {WeightFormat::kMxfp4, 0xff},
                                     {WeightFormat::kScaledInt4, 0x00},
                                     {WeightFormat::kScaledInt4, 0xff}}) {
    const CodedRowLayout layout(format, kInputs);
    std::vector<std::byte> row(layout.bytes(), static_cast<std::byte>(byte));
    std::memcpy(row.data(), Floats(layout.scales, kLargestScale).data(), layout.codes_offset());
    Floats in(kInputs, 3);
    Append(in, Floats(kInputs, -3));
    const double sum = 3.0 * kInputs * CodedRow(format, kInputs, row.data())[0];
    EXPECT_TRUE(
        Close(OutputOf(MatMul{.count = Count(2),
                              .in = PutBf16(in, kInputs),
                              .weights = PutMatrix({1, kInputs, /*gated=*/false, format}, row),
                              .out = Blank<float>(2)}),
              {Estimate{sum}.Rounded(kInputs * kFloatError),
               Estimate{-sum}.Rounded(kInputs * kFloatError)}));
  }
}

TEST_P(KernelTest, HeadMatMul) {
  struct Case {
    int heads;
    Product size;
    int spare;  // What follows each head's outputs.
    WeightFormat format = WeightFormat::kBf16;
  };
  for (const Case& test :
       {Case{1, {2, 2, 2}, 0}, Case{5, {41, 70, 34}, 6}, Case{3, {9, 512, 128}, 64},
        Case{3, {9, 128, 512}, 0, WeightFormat::kFp8},
        Case{3, {9, 70, 96}, 2, WeightFormat::kScaledInt4}}) {
    const MatrixShape shape{test.size.outputs, test.size.inputs, /*gated=*/false, test.format};
    const int in_width = test.heads * shape.inputs;
    const int out_width = test.heads * (shape.outputs + test.spare);
    const size_t bytes = backend->PackedBytes(shape);
    const Matrix all{shape, Blank<std::byte>(test.heads * bytes).values};
    std::vector<TwinMatrix> twins;
    for (int head = 0; head < test.heads; ++head) {
      Load({shape, all.packed.Slice(head * bytes, bytes)},
           twins.emplace_back(shape, dice).source());
    }
    const Floats in = Random(test.size.rows * in_width);
    Estimates expected;
    for (int part = 0; part < test.size.rows * test.heads; ++part) {
      for (int output = 0; output < shape.outputs; ++output) {
        expected.push_back(
            twins[part % test.heads].Product(output, &in[part * shape.inputs]).Rounded(kBf16Error));
      }
      Append(expected, Estimates(test.spare, {7}));
    }
    const Floats out = Invariant(test.size.rows, [&](Piece piece) {
      return OutputOf(HeadMatMul{Count(piece.rows), test.heads,
                                 PutBf16(piece.Of(in, in_width), in_width), all,
                                 PutBf16(Floats(piece.rows * out_width, 7), out_width)});
    });
    EXPECT_TRUE(Close(out, expected)) << shape.inputs << " inputs";
  }
}

TEST_P(KernelTest, GateRows) {
  constexpr int kRows = 19;
  for (const int width : {2, 70, 1030}) {
    const Floats values = Random(kRows * width);
    Floats gates = Random(kRows - 2, 12);
    Append(gates, {-200, 200});
    Estimates expected;
    for (int i = 0; i < kRows * width; ++i) {
      expected.push_back(
          Estimate{values[i] / (1 + std::exp(-1.0 * gates[i / width])), 0x1p-126}.Rounded(
              kExpError + kBf16Error));
    }
    const Floats out = Invariant(kRows, [&](Piece piece) {
      const GateRows op{Count(piece.rows), DeviceRows<float>{Put(piece.Of(gates)), 1},
                        /*elementwise=*/false, PutBf16(piece.Of(values, width), width)};
      backend->Enqueue(op);
      return Get(op.values);
    });
    EXPECT_TRUE(Close(out, expected)) << width;
  }
}

TEST_P(KernelTest, RowsPastTheCountAreLeftAlone) {
  for (const int count : {0, 3}) {
    const Floats out = OutputOf(MatMul{.count = Count(count),
                                       .in = PutBf16(Random(9 * 6), 6),
                                       .weights = PutMatrix({5, 6}, Random(5 * 6)),
                                       .out = Blank<float>(9, 5)});
    for (int i = 0; i < 9 * 5; ++i) EXPECT_EQ(std::isnan(out[i]), i >= count * 5) << i;
  }
}

TEST_P(KernelTest, Embed) {
  constexpr int kWidth = 38;
  const Floats table = Random(131 * kWidth);
  const Matrix matrix = PutMatrix({131, kWidth}, table);
  const Ints tokens = {130, 0, 63, 64, 7, 7, 128, 127, 1, 99, 65};
  Floats expected;
  for (const int token : tokens) {
    for (const float value : Piece{token, 1}.Of(table, kWidth)) expected.push_back(value * 12);
  }
  EXPECT_EQ(expected, Invariant(std::ssize(tokens), [&](Piece piece) {
              return OutputOf(Embed{Count(piece.rows), Put(piece.Of(tokens)), matrix, 12,
                                    Blank<float>(piece.rows, kWidth)});
            }));
}

TEST_P(KernelTest, AFailureSkipsTheRestOfTheQueueOnly) {
  const DeviceCount count = Count(1);
  const Ints two = {2};
  backend->EnqueueHostCall([] { return absl::AbortedError("first"); });
  backend->EnqueueHostCall([] { return absl::InternalError("second"); });
  backend->Upload(count, two);
  EXPECT_EQ(backend->Finish(), absl::AbortedError("first"));
  EXPECT_EQ(Get(count), Ints{1});
}

// One layer of experts, with all seats on one device and copies in place of a transport.
class ExpertLayerTest : public KernelTest {
 protected:
  static constexpr int kExperts = 7, kTopK = 3, kTokens = 23;
  static constexpr float kScale = 0.5;

  ExpertLayerTest() {
    Fill({.hidden_size = 70, .intermediate_size = 38});
    Ints order(kExperts);
    std::iota(order.begin(), order.end(), 0);
    for (int token = 0; token < kTokens; ++token) {
      dice.Shuffle(order);
      Append(experts_, Piece{0, kTopK}.Of(order));
    }
  }

  void Fill(const ExpertSlots& slots) {
    slots_ = backend->LayOut(slots);
    slots_.blobs = Blank<std::byte>(kExperts * slots_.blob_bytes).values;
    hidden_ = slots.hidden_size;
    in_ = Random(kTokens * hidden_);
    before_ = Random(kTokens * hidden_);
    twins_.clear();
    for (int expert = 0; expert < kExperts; ++expert) {
      const DeviceBytes blob = slots_.blobs.Slice(expert * slots_.blob_bytes, slots_.blob_bytes);
      twins_.push_back(
          {{slots.gate_up(), dice}, {slots.down(), dice}, Random(slots.bias_count(), 4)});
      const auto& [gate_up, down, bias] = twins_.back();
      Load({slots.gate_up(), blob.Slice(0, slots_.down_offset)}, gate_up.source());
      Load({slots.down(), blob.Slice(slots_.down_offset, backend->PackedBytes(slots.down()))},
           down.source());
      if (!slots.biased) continue;
      backend->CopyNow(blob.address() + slots_.bias_offset, bias.data(),
                       bias.size() * sizeof(float));
    }
  }

  void CheckSeatsRoundsAndThreads() {
    backend->SetThreads(1);
    backend->ExpectRows(1, 1);
    const Floats alone = Compute({{0, kTokens}}, 1).value();
    EXPECT_TRUE(Close(alone, Twin()));
    EXPECT_TRUE(SameBits(Compute({{0, kTokens}}, 4).value(), alone));
    backend->ExpectRows(1000, 1000);
    EXPECT_TRUE(SameBits(Compute({{0, 9}, {9, 14}}, 1).value(), alone));
    backend->ExpectRows(20, 20);
    backend->SetThreads(3);
    EXPECT_TRUE(SameBits(Compute({{0, 1}, {1, 0}, {1, 22}}, 3).value(), alone));
  }

  Estimates Twin() const {
    Estimates out;
    for (const float value : before_) out.push_back({value, std::abs(value) * kFloatError});
    for (int choice = 0; choice < kTokens * kTopK; ++choice) {
      const int token = choice / kTopK;
      const auto& [gate_up, down, bias] = twins_[experts_[choice]];
      const Estimates inner = gate_up.Gated(&in_[token * hidden_], slots_.activation,
                                            slots_.biased ? bias.data() : nullptr);
      Floats inner_values;
      for (const Estimate& estimate : inner) inner_values.push_back(estimate.value);
      for (int output = 0; output < hidden_; ++output) {
        Estimate result = down.Product(output, inner_values.data(),
                                       slots_.biased ? bias[2 * inner.size() + output] : 0);
        for (size_t i = 0; i < inner.size(); ++i) {
          result.error += std::abs(down.values(output)[i]) * inner[i].error;
        }
        result = result.Rounded(kBf16Error + (kTopK + 1) * kFloatError);
        out[token * hidden_ + output].value += kScale * weights_[choice] * result.value;
        out[token * hidden_ + output].error += kScale * std::abs(weights_[choice]) * result.error;
      }
    }
    return out;
  }

  // Seat s has pieces[s] of the tokens, and the experts that are s modulo the number of seats.
  absl::StatusOr<Floats> Compute(const std::vector<Piece>& pieces, int rounds, int held = 1) {
    const int members = std::ssize(pieces);
    std::vector<Extent> credits;
    int capacity = 0;
    for (const Piece& piece : pieces) {
      const int credit = CeilDiv(piece.rows, rounds);
      credits.push_back({capacity, credit > 0 ? credit : Extent::kNoMessage});
      capacity += credit;
    }
    const DeviceSpan<uint64_t> clock = Put(std::vector<uint64_t>(1));
    Ints homes(kExperts);
    for (int expert = 0; expert < kExperts; ++expert) homes[expert] = expert % members;
    std::vector<Combine> seats;
    seats.reserve(members);
    for (const Piece& piece : pieces) {
      seats.push_back({Count(piece.rows), 0,
                       DeviceRows<float>{Put(piece.Of(weights_, kTopK)), kTopK}, kScale,
                       Buffers({static_cast<int>(seats.size()), members}, credits, capacity),
                       DeviceRows<float>{Put(piece.Of(before_, hidden_)), hidden_}});
    }

    for (int round = 0; round < rounds; ++round) {
      for (int seat = 0; seat < members; ++seat) {
        backend->Enqueue(
            PackDispatch{seats[seat].count, round, PutBf16(pieces[seat].Of(in_, hidden_), hidden_),
                         DeviceRows<int32_t>{Put(pieces[seat].Of(experts_, kTopK)), kTopK},
                         Put(homes), seats[seat].buffers});
      }
      ForEachPair(seats, [&](int from, const ExchangeBuffers& a, int to, const ExchangeBuffers& b) {
        const Extent sent = Get(a.dispatched)[to];
        const Extent received{credits[from].first, sent.rows};
        EXPECT_LE(sent.rows, credits[from].rows);
        Move(a.outbox, sent, b.inbox, received);
        backend->CopyNow(b.received.Slice(from, 1).address(), &received, sizeof(received));
      });
      for (int seat = 0; seat < members; ++seat) {
        Ints holdings;
        for (const int home : homes) holdings.push_back(home == seat ? held : 0);
        backend->Enqueue(GroupByExpert{Put(holdings), seats[seat].buffers, Put(Ints(kExperts))});
        backend->Enqueue(RunExperts{/*serving_peers=*/true, slots_, seats[seat].buffers, clock});
        if (absl::Status status = backend->Finish(); !status.ok()) return status;
      }
      ForEachPair(seats, [&](int from, const ExchangeBuffers& a, int to, const ExchangeBuffers& b) {
        Move(a.results, Get(a.owed)[to], b.results, Get(b.awaited)[from]);
      });
      for (Combine& combine : seats) {
        combine.round = round;
        backend->Enqueue(RunExperts{/*serving_peers=*/false, slots_, combine.buffers, clock});
        backend->Enqueue(combine);
      }
    }
    EXPECT_LT(Get(clock)[0] - 1, uint64_t{1} << 40);
    Floats out;
    for (const Combine& combine : seats) Append(out, Get(combine.out));
    return out;
  }

  // Returns the results of routing by some scores: with one operator, or with its parts.
  Floats ComputeAlone(const RouteRule& rule, bool in_parts) {
    const ExchangeBuffers buffers = Buffers({}, {{0, kTokens}}, kTokens);
    const Route route{Count(kTokens),
                      DeviceRows<float>{Put(scores_), kExperts},
                      rule,
                      Blank<int32_t>(kTokens, kTopK),
                      Blank<float>(kTokens, kTopK),
                      !rule.softmax() ? Put(Piece{0, kExperts}.Of(weights_)) : DeviceSpan<float>()};
    const RouteAndRunAlone op{
        route,
        {route.count, 0, PutBf16(in_, hidden_), route.experts, Put(Ints(kExperts)), buffers},
        {Put(Ints(kExperts, 1)), buffers, Put(Ints(kExperts))},
        {/*serving_peers=*/false, slots_, buffers, Put(std::vector<uint64_t>(1))}};
    for (const Op& part :
         in_parts ? std::vector<Op>{op.route, op.pack, op.group, op.run} : std::vector<Op>{op})
      backend->Enqueue(part);
    const Ints tally = Get(op.group.tally);
    EXPECT_EQ(std::accumulate(tally.begin(), tally.end(), 0), kTokens * kTopK);
    return OutputOf(Combine{route.count, 0, route.weights, kScale, buffers,
                            DeviceRows<float>{Put(before_), hidden_}});
  }

 private:
  struct TwinExpert {
    TwinMatrix gate_up;
    TwinMatrix down;
    Floats bias;
  };

  ExchangeBuffers Buffers(Seating seating, const std::vector<Extent>& credits, int capacity) {
    const int choices = capacity * kTopK;
    const auto by_seat = [&] { return Blank<Extent>(seating.members).values; };
    return {.top_k = kTopK,
            .seating = Put(std::vector{seating}),
            .credits = Put(credits),
            .outbox = Blank<std::byte>(choices, RecordBytes(hidden_, kTopK)),
            .dispatched = by_seat(),
            .inbox = Blank<std::byte>(capacity, RecordBytes(hidden_, kTopK)),
            .received = by_seat(),
            .results = Blank<Bf16>(2 * choices, hidden_),
            .awaited = by_seat(),
            .owed = by_seat(),
            .own_result_rows = Blank<int32_t>(choices).values,
            .groups = Blank<ExpertGroup>(kExperts).values,
            .grouped_inbox_rows = Blank<int32_t>(choices).values,
            .grouped_result_rows = Blank<int32_t>(choices).values,
            .grouped_activations = Blank<Bf16>(choices, slots_.intermediate_size),
            .scratch = Blank<int32_t>(ScratchSize(kExperts, choices)).values};
  }

  template <typename Visit>
  static void ForEachPair(const std::vector<Combine>& seats, Visit visit) {
    for (int from = 0; from < std::ssize(seats); ++from) {
      for (int to = 0; to < std::ssize(seats); ++to) {
        if (from != to) visit(from, seats[from].buffers, to, seats[to].buffers);
      }
    }
  }

  template <typename T>
  void Move(const DeviceRows<T>& from, Extent sent, const DeviceRows<T>& to, Extent room) {
    ASSERT_EQ(sent.rows, room.rows);
    if (sent.rows <= 0) return;
    backend->EnqueueCopy(to.row(room.first), from.row(sent.first),
                         sizeof(T) * sent.rows * from.width);
  }

  ExpertSlots slots_;
  int hidden_ = 0;
  std::vector<TwinExpert> twins_;
  Ints experts_;
  Floats in_;
  Floats before_;
  const Floats weights_ = Random(kTokens * kTopK);
  const Floats scores_ = Random(kTokens * kExperts);
};

INSTANTIATE_TEST_SUITE_P(Targets, ExpertLayerTest, EveryTarget(), TargetName);

TEST_P(ExpertLayerTest, SeatsRoundsAndThreadsChangeNoBit) { CheckSeatsRoundsAndThreads(); }

TEST_P(ExpertLayerTest, WithBiasesAndAClampedActivation) {
  constexpr Activation kClamped{.sharpness = 1.702F, .limit = 3, .up_offset = 1};
  Fill({.hidden_size = 70, .intermediate_size = 38, .biased = true, .activation = kClamped});
  CheckSeatsRoundsAndThreads();
}

TEST_P(ExpertLayerTest, InEachCodedFormat) {
  for (const WeightFormat format : kCodedFormats) {
    SCOPED_TRACE(static_cast<int>(format));
    const bool biased = format == WeightFormat::kMxfp4;
    Fill({.hidden_size = 96,
          .intermediate_size = 32,
          .format = format,
          .biased = biased,
          .activation = biased ? Activation{1.702F, 3, 1} : Activation{}});
    CheckSeatsRoundsAndThreads();
  }
}

TEST_P(ExpertLayerTest, AWorkerAloneGetsTheSameBitsWithOneOperator) {
  for (const RouteRule& rule :
       {RouteRule{.renormalize = true}, RouteRule{.scoring = RouteRule::Scoring::kSigmoid,
                                                  .renormalize = true,
                                                  .groups = kExperts,
                                                  .best_groups = 4}}) {
    const Floats expected = ComputeAlone(rule, /*in_parts=*/true);
    for (const int rows : {1, 20, 1000}) {
      backend->ExpectRows(rows, rows);
      EXPECT_TRUE(SameBits(ComputeAlone(rule, /*in_parts=*/false), expected)) << rows;
    }
  }
}

TEST_P(ExpertLayerTest, AnExpertThatIsNotHeldFailsTheStep) {
  EXPECT_TRUE(absl::IsDataLoss(Compute({{0, 9}, {9, 14}}, 1, /*held=*/0).status()));
}

}  // namespace
}  // namespace shoal
