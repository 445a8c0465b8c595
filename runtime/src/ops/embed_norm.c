#include "norms.h"

#define DESC kiln_embed_norm_desc

static const kiln_attribute_spec embed_norm_attributes[] = {
    {ENUM(kind, "layernorm", "rmsnorm"), .key = "kind"},
    {SIZE(batch, 0)},
    {SIZE(tokens, 0)},
    {SIZE(features, 1)},
    {ATTRIBUTE(epsilon, REAL), .key = "eps"},
    {SIZE(first.vocabulary, 1)},
    {SIZE(second.vocabulary, 0)},
    {SIZE(third.vocabulary, 0)},
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LOOKUP_TABLE(lookup) TENSOR(lookup.w, INPUT), SHAPE(AXIS(lookup.vocabulary), AXIS(features))
#define LOOKUP_IDS(lookup) TENSOR(lookup.ids, ANY_INDEX), SHAPE(MERGED(batch), AXIS(tokens))
// NOLINTEND(bugprone-macro-parentheses)

static const kiln_tensor_spec embed_norm_tensors[] = {
    {LOOKUP_TABLE(first), .key = "w"},
    {LOOKUP_IDS(first), .key = "ids"},
    {LOOKUP_TABLE(second), .key = "second_w", .is_optional = true, .group = 1},
    {LOOKUP_IDS(second), .key = "second_ids", .is_optional = true, .group = 1},
    {LOOKUP_TABLE(third), .key = "third_w", .is_optional = true, .group = 2},
    {LOOKUP_IDS(third), .key = "third_ids", .is_optional = true, .group = 2},
    {TENSOR(addend, INPUT), SHAPE(AXIS(tokens), AXIS(features)), .is_optional = true},
    {TENSOR(gamma, BIAS), SHAPE(AXIS(features)), .is_optional = true},
    {TENSOR(beta, BIAS), SHAPE(AXIS(features)), .is_optional = true},
    {TENSOR(y, OUTPUT), SHAPE(MERGED(batch), AXIS(tokens), AXIS(features)), .is_written = true},
};

static bool check_embed_norm(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    return kiln_check_epsilon(call, desc->epsilon);
}

/* Fills the arguments of a look-up, unless it is left out. A table without rows would silently give zeros. */
static bool set_embed_norm_lookup(kiln_call *call, const kiln_problem *problem, kiln_embed_norm_lookup_args *args,
                                  const kiln_embed_norm_lookup *lookup)
{
    if (!kiln_is_present(&lookup->ids))
        return true;
    if (lookup->vocabulary == 0)
        return kiln_invalid(call, "%s is given, but its vocabulary is 0", kiln_spec_of(problem, &lookup->ids)->name);
    const kiln_tensor w = kiln_tensor_of(problem, &lookup->w), ids = kiln_tensor_of(problem, &lookup->ids);
    *args = (kiln_embed_norm_lookup_args){
        .w = kiln_address(w),
        .w_row_bytes = w.row_bytes,
        .ids = kiln_address(ids),
        .ids_row_bytes = ids.row_bytes,
        .vocabulary = (uint32_t)lookup->vocabulary,
        .id_bytes = (uint32_t)ids.element_bytes,
    };
    return true;
}

/* An absent tensor has only zeros here, and so suits any alignment. */
static uint32_t embed_norm_alignment(const kiln_problem *problem)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < KILN_COUNT(embed_norm_tensors); i++)
        if (embed_norm_tensors[i].role != KILN_ROLE_ANY_INDEX)
            bits |= problem->tensors[i].start | problem->tensors[i].width | problem->tensors[i].row_bytes;
    return kiln_alignment(bits);
}

static bool lower_embed_norm(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const kiln_tensor addend = kiln_tensor_of(problem, &desc->addend), y = kiln_tensor_of(problem, &desc->y);
    kiln_embed_norm_args args = {
        .rows = (uint64_t)(desc->batch * desc->tokens),
        .columns = (uint32_t)desc->features,
        .alignment = embed_norm_alignment(problem),
        .tokens = kiln_divisor_of((uint64_t)desc->tokens),
        .addend = kiln_address(addend),
        .addend_row_bytes = addend.row_bytes,
        .gamma = desc->gamma.data,
        .beta = desc->beta.data,
        .y = kiln_address(y),
        .y_row_bytes = y.row_bytes,
        .epsilon = (float)desc->epsilon,
        .centres = desc->kind == KILN_LAYER_NORM,
    };
    return set_embed_norm_lookup(call, problem, &args.first, &desc->first) &&
           set_embed_norm_lookup(call, problem, &args.second, &desc->second) &&
           set_embed_norm_lookup(call, problem, &args.third, &desc->third) &&
           kiln_submit_args(call, problem, &args.launch, sizeof args);
}

const kiln_operation kiln_embed_norm_operation = {OPERATION(KILN_OP_EMBED_NORM, embed_norm), ONLY_FORM(EMBED_NORM),
                                                  .limits_output = true, .check = check_embed_norm};

PUBLIC_FUNCTION(embed_norm)

#undef LOOKUP_TABLE
#undef LOOKUP_IDS
#undef DESC
