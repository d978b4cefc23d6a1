// Runs one job on the best CPU kernel, from standard input to standard output, for CPUs that have no Python here.
#include <cstdio>
#include <cstdlib>
#include <string>

#include "cpu/float_mode.h"
#include "cpu/kernels.h"

namespace {

template <class T>
std::vector<T> read(size_t count) {
  std::vector<T> values(count);
  if (std::fread(values.data(), sizeof(T), count, stdin) != count) std::exit(1);
  return values;
}

template <class T>
void write(const std::vector<T>& values) {
  std::fwrite(values.data(), sizeof(T), values.size(), stdout);
}

#if defined(__aarch64__)
constexpr ascend::FloatMode kFlushAndTruncate{0x1C00000};
#else
constexpr ascend::FloatMode kFlushAndTruncate{0xFFC0};
#endif

// name | transform DTYPE COUNT LAMBD | fill DTYPE COUNT LAMBD SEED OFFSET
// | line DTYPE COUNT DISTRIBUTION SEED FIRST RUN_LENGTH STRIDE | (probs | logits | kept) DTYPE COLUMNS ROWS
// | top DTYPE COLUMNS ROWS COUNT
int run(char** arguments) {
  using namespace ascend;
  const Kernels& kernels = *supported_kernels()[0];
  const std::string job = arguments[1];
  if (job == "name") return std::fputs(kernels.name, stdout) < 0;

  const auto number = [&](int i) { return std::strtoull(arguments[i], nullptr, 10); };
  const auto dtype = static_cast<DType>(number(2));
  const int64_t count = number(3), bytes = count * item_size(dtype);
  if (job == "transform" || job == "fill") {
    std::vector<char> out(bytes);
    const Draw draw{0, dtype, {std::atof(arguments[4])}, nullptr, 0, kLanes};
    const Distribution& exponential = kernels.distributions[0];
    if (job == "fill") {
      exponential.fill({out.data(), draw, number(5), number(6) / 4, Box::whole(count), 0, 0, count, 0, kLanes});
    } else {
      exponential.transform(read<uint32_t>(count).data(), count, draw, out.data());
    }
    write(out);
    return 0;
  }

  if (job == "line") {
    const Distribution& distribution = kernels.distributions[number(4)];
    const auto reals = read<double>(distribution.reals);
    const auto operand = read<char>(distribution.takes_operand ? bytes : 0);
    Draw draw{int(number(4)), dtype, {}, distribution.takes_operand ? operand.data() : nullptr};
    std::copy(reals.begin(), reals.end(), draw.reals.begin());
    const int64_t first = number(6), length = number(7), stride = number(8);
    std::vector<char> out(bytes);
    distribution.fill({out.data(), draw, number(5), 0, {first, 2, {count / length, length}, {stride, 1}}, 0, 0, count});
    write(out);
    return 0;
  }

  const int64_t rows = number(4);
  const auto values = read<char>(rows * bytes);
  const auto seeds = read<int64_t>(rows), positions = read<int64_t>(rows);
  const Matrix matrix{values.data(), dtype, count, count, 1};
  const RowStreams streams{seeds.data(), positions.data(), uint64_t(4 * ((count + kRound - 1) / kRound))};
  std::vector<int64_t> tickets(rows);
  if (job == "probs") {
    kernels.sample_probs({matrix, streams, 0, 0, 0, count, tickets.data()}, 0, rows);
  } else if (job == "top") {
    const Piece whole{0, rows * count, 0};
    tickets.resize(rows * number(5));
    kernels.top_tickets({matrix, seeds.data(), false, 0, &whole, &whole + 1, int64_t(number(5)), tickets.data()}, 0,
                        rows);
  } else {
    const auto temperature = read<float>(rows);
    const auto top_k = read<int64_t>(rows);
    const auto top_p = read<float>(rows), min_p = read<float>(rows);
    const Settings settings{temperature.data(), top_k.data(), top_p.data(), min_p.data()};
    if (job == "kept") {
      std::vector<uint8_t> mask(rows * count);
      std::vector<float> largest(rows);
      kernels.kept_tokens({matrix, settings, mask.data(), tickets.data(), largest.data()}, 0, rows);
      write(mask);
      write(largest);
    } else {
      kernels.sample_logits({matrix, streams, settings, tickets.data()}, 0, rows);
    }
  }
  write(tickets);
  return 0;
}

}  // namespace

// Every job starts from an odd floating-point mode, which must leave no trace in its result, and must come back.
int main(int, char** arguments) {
  kFlushAndTruncate.install();
  {
    const ascend::StandardFloats standard;
    if (run(arguments) != 0) return 1;
  }
  return ascend::FloatMode::current().is_standard();
}
