#include "compress/quant/bases.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>

#include "compress/quant/host_tile.h"
#include "kernels/float16.h"

namespace kvkeep {
namespace {

// Row vectors multiply these from the left.
using Square = Eigen::MatrixXd;
template <class T>
using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// How one plane's basis is fitted. docs/quantization.md has the measurements behind the numbers.
struct Balance {
  double whitening;  // 1/4 is best for plain rounding, and 1/2 when the error is fed back.
  double ridge;      // As a share of the mean variance.
};
constexpr Balance kKeys = {0.5, 0.2};
constexpr Balance kValues = {0.25, 0.01};
constexpr double kFeedbackRidge = 0.03;
constexpr double kWidestChannelGain = 16;

template <class T>
Square square_of(std::span<const T> cells, int size) {
  return Eigen::Map<const Rows<T>>(cells.data(), size, size).template cast<double>();
}

std::vector<float> floats_of(const Square& matrix) {
  const Rows<float> rows = matrix.cast<float>();
  return {rows.data(), rows.data() + rows.size()};
}

Square hadamard(int size) { return square_of<float>(hadamard_matrix(size), size); }

// With a mean diagonal of about 1.
Square with_ridge(Square moment, double ridge) {
  if (moment.trace() > 0) moment *= moment.rows() / moment.trace();
  moment.diagonal().array() += ridge;
  return moment;
}

// The encoder under which rounding `stored` vectors least disturbs their products with `readers`.
// Its gain is about 1.
Square balanced_encoder(const Square& readers, const Square& stored, Balance balance) {
  // A ridge treats all channels alike, so each is first made as large on one side as on the other.
  constexpr double kTiny = 1e-6;
  const Eigen::VectorXd gains =
      (with_ridge(readers, kTiny).diagonal().array() / with_ridge(stored, kTiny).diagonal().array())
          .pow(0.25)
          .min(kWidestChannelGain)
          .max(1 / kWidestChannelGain);
  const Square outer = gains * gains.transpose();
  const Square root = with_ridge(readers.cwiseQuotient(outer), balance.ridge).llt().matrixL();
  const Eigen::SelfAdjointEigenSolver<Square> eigen(
      root.transpose() * with_ridge(stored.cwiseProduct(outer), balance.ridge) * root);
  const Square axes = eigen.eigenvectors() *
                      eigen.eigenvalues().array().pow(-balance.whitening).matrix().asDiagonal();
  // The largest axis goes first, where the rotation makes it the part common to all channels.
  const Square encoder =
      gains.asDiagonal() * Square(root * Square(axes.rowwise().reverse())) * hadamard(root.rows());
  return encoder * std::sqrt(encoder.rows()) / encoder.norm();
}

Square rounded_to_bf16(const Square& matrix) {
  return matrix.unaryExpr([](double x) -> double { return from_bf16(to_bf16(x)); });
}

std::vector<uint32_t> basis_of(const Square& query_matrix, const Square& output_matrix) {
  const BasisLayout layout{static_cast<int>(query_matrix.rows())};
  std::vector<uint32_t> words(layout.bytes() / 4);
  for (int row = 0; row < layout.head_size; ++row) {
    for (int column = 0; column < layout.head_size; ++column) {
      layout.matrix().set_code(words.data(), row, column, to_bf16(query_matrix(row, column)));
      layout.matrix().set_code(&words[layout.output_offset() / 4], row, column,
                               to_bf16(output_matrix(row, column)));
    }
  }
  return words;
}

// As BasisEncoder has it, from the second moment of the queries in the stored channels.
std::vector<float> feedback_of(const Square& queries) {
  const Square lower = Square(with_ridge(queries, kFeedbackRidge).reverse()).llt().matrixL();
  const Square upper = lower.reverse();
  const Square passed_on = upper.diagonal().asDiagonal() * Square(upper.inverse());
  std::vector<float> feedback = floats_of(upper);
  for (int channel = 0; channel < upper.cols(); ++channel) {
    feedback.push_back(passed_on.col(channel).head(channel).squaredNorm());
  }
  return feedback;
}

// The eigenvectors, a Hadamard matrix, and the permutation that sends the channel of the i-th
// largest eigenvalue to i with its bits reversed.
Square oscar_rotation(const Square& moment) {
  const int size = moment.rows();
  const Square rotation =
      Eigen::SelfAdjointEigenSolver<Square>(moment).eigenvectors() * hadamard(size);
  const int order = hadamard_order(size);
  Square permuted(size, size);
  for (int i = 0; i < size; ++i) {
    int reversed = i / order * order;
    for (int bit = 1; bit < order; bit *= 2) reversed += (i & bit) != 0 ? order / 2 / bit : 0;
    permuted.col(reversed) = rotation.col(size - 1 - i);
  }
  return permuted;
}

}  // namespace

HeadCalibration fit_bases(const HeadMoments& moments) {
  const auto square = [&](const std::vector<double>& cells) {
    return square_of<double>(cells, moments.head_size);
  };
  const Square queries = square(moments.queries);
  // Attention reads bf16 matrices, and the encoders are the exact inverses of those.
  const Square query_matrix =
      rounded_to_bf16(balanced_encoder(queries, square(moments.keys), kKeys).inverse()).transpose();
  const Square output_matrix = rounded_to_bf16(
      balanced_encoder(square(moments.outputs), square(moments.values), kValues).inverse());
  return {.basis = basis_of(query_matrix, output_matrix),
          .key_encoder = floats_of(Square(query_matrix.inverse()).transpose()),
          .value_encoder = floats_of(output_matrix.inverse()),
          .key_feedback = feedback_of(query_matrix.transpose() * queries * query_matrix),
          .oscar_basis = basis_of(oscar_rotation(square(moments.oscar_queries)),
                                  oscar_rotation(square(moments.oscar_values)).transpose())};
}

HeadCalibration neutral_calibration(int head_size) {
  const std::vector<double> zero(static_cast<size_t>(head_size) * head_size);
  HeadCalibration head = fit_bases({head_size, zero, zero, zero, zero, zero, zero});
  head.sensitivity = kUsualSensitivity;
  return head;
}

std::vector<uint32_t> basis_of_rotations(int head_size, std::span<const float> keys,
                                         std::span<const float> values) {
  return basis_of(square_of(keys, head_size), square_of(values, head_size).transpose());
}

}  // namespace kvkeep
