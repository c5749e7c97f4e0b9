#pragma once

#include "core/framework/feed_outline.h"
#include "core/framework/loaded_model.h"

namespace tenon {

// Reorders the nodes of the main graph and of its planned branches, so that fewer bytes are alive
// at once. Lifetimes may not depend on a request's shapes, so it judges by `typical` ones. The
// weights that binding reads must have been filled.
void OrderNodesForLowPeak(LoadedModel& model, const FeedOutline& typical);

}  // namespace tenon
