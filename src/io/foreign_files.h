#pragma once

#include <string>
#include <string_view>

#include "support/bytes.h"

// Tells users what they have brought, when it is not what was asked for.
namespace transom {

constexpr std::string_view kHowToExport =
    "load it in Python, and save it with torch.export.save(torch.export.export(model, inputs), \"model.pt2\")";

bool is_web_page(std::string_view text);

/// Refuses what a failed download leaves in the place of a file: nothing, a Git LFS pointer or a web page.
void expect_downloaded(const Bytes& file);

/// What a file is and what to do about it, if it starts as a known kind that Transom does not read. Otherwise empty.
std::string describe_foreign(const Bytes& file);

/// Part of a file of weights. If that is not there, the error says why.
Bytes weights_in(const Bytes& file, std::string_view name, uint64_t offset, uint64_t length);

/// Valid UTF-8 without a null character.
bool is_text(std::string_view bytes);
/// Windows programs start UTF-8 text with one.
std::string_view without_byte_order_mark(std::string_view text);

}  // namespace transom
