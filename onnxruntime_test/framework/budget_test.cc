#include "core/framework/budget.h"

#include <gtest/gtest.h>

namespace tenon {
namespace {

TEST(Claim, TakesParkedBytesOnlyFromItsOwnBudget) {
  const auto ours = std::make_shared<Budget>(100, "ours");
  const auto theirs = std::make_shared<Budget>(100, "theirs");
  int given_up = 0;
  Claim running({ours});
  Claim idle({ours}, [&] { ++given_up; });
  Claim stranger({theirs}, [] { ADD_FAILURE() << "it is of no help"; });
  ASSERT_TRUE(running.TryAdmit(60) && idle.TryAdmit(30) && stranger.TryAdmit(100));
  idle.Park(30);
  stranger.Park(100);

  Claim newcomer({ours});
  EXPECT_FALSE(newcomer.TryAdmit(41));
  EXPECT_EQ(given_up, 0);
  EXPECT_TRUE(newcomer.TryAdmit(40));
  EXPECT_EQ(given_up, 1);
  EXPECT_EQ(theirs->used(), 100);
}

}  // namespace
}  // namespace tenon
