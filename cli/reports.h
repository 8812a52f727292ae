// Results that several commands print alike.
#pragma once

#include <string>

#include "app/completion.h"
#include "cli/console.h"
#include "cli/format.h"
#include "compress/context.h"

namespace kvkeep::cli {

// Prints a completion's text as it is written.
TextSink stream_to(Console& console);

// Says so if the text was cut short.
void note_stop(Console& console, StopReason reason);

// Says why a certificate gave the full cache, unless `reason` is empty.
void note_fallback(Console& console, const std::string& reason);

// "stop", "max_tokens" or "window".
const char* stop_name(StopReason reason);

// The tokens, policy and sizes of a context, which may be only planned.
Table describe_sizes(const ContextSummary& context);
Json::Fields size_fields(const ContextSummary& context);

// The same and more, of one that is stored.
Table describe_stored(const ContextSummary& context);
Json::Fields stored_fields(const ContextSummary& context);

std::string format_kl(double kl);

}  // namespace kvkeep::cli
