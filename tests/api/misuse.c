/* The mistakes that can be made with any operation, made with each; and those of the calls around them. */
#include <stdio.h>

#include "harness/trial.h"
#include "specimens.h"

enum { ITEMS = 3 };

static void ignore(const kiln_candidate *candidate, void *user)
{
    (void)candidate;
    (void)user;
}

/* Descriptors are checked before a kernel is looked for, so one that the bundle lacks counts as accepted. */
static void expect(struct trial *t, const struct specimen *s, const char *mistake, kiln_status want, const char *words)
{
    kiln_status got = kiln_explain(t->ctx, &s->desc.head, ignore, NULL);
    got = got == KILN_NOT_IN_BUNDLE && !settings.complete ? KILN_OK : got;
    if (got != want || (got != KILN_OK && !strstr(kiln_error(t->ctx), words)))
        fail_because("%s with %s (%s) gave %s, not %s: %s", s->name, mistake, words, kiln_status_name(got),
                     kiln_status_name(want), got ? kiln_error(t->ctx) : "");
}

static bool next_specimen(struct specimen *s, int *index)
{
    if (!make_specimen(s, (*index)++, ITEMS))
        return false;
    for (int i = 0; i < s->part_count; i++)
        s->parts[i].operand->data = (void *)((uintptr_t)(i + 1) << 32);
    return true;
}

/* The other tests here reach an operation only through its specimens. */
static void every_operation_has_a_specimen_that_is_accepted(void **state)
{
    struct trial *t = *state;
    struct specimen s;
    for (uint32_t op = 1; kiln_find_operation(op); op++) {
        const kiln_operation *operation = kiln_find_operation(op);
        assert_int_equal(operation->op, op);
        assert_in_range(operation->tensor_count, 1, KILN_MAX_TENSORS);
        int index = 0;
        do {
            if (!next_specimen(&s, &index))
                fail_because("%s has no specimen in specimens.c", operation->function);
        } while (s.operation != operation);
        expect(t, &s, "no mistake", KILN_OK, "");
    }
}

static void each_operand_of_each_operation_is_checked_and_named(void **state)
{
    struct trial *t = *state;
    struct specimen s;
    for (int index = 0; next_specimen(&s, &index);) {
        for (const struct part *part = s.parts; part < s.parts + s.part_count; part++) {
            const kiln_operand good = *part->operand;
            char name[64];
            snprintf(name, sizeof name, ": %s ", part->name);
            part->operand->bytes--;
            expect(t, &s, "a byte too few", KILN_BUFFER_TOO_SMALL, name);
            *part->operand = (kiln_operand){(char *)good.data + 1, good.bytes, good.dtype, 0};
            expect(t, &s, "an odd address", kiln_dtype_size(good.dtype) > 1 ? KILN_INVALID_ARGUMENT : KILN_OK, name);
            part->operand->data = (void *)-(uintptr_t)(good.bytes < 4 ? good.bytes : 4);
            expect(t, &s, "the last address", KILN_INVALID_ARGUMENT, name);
            *part->operand = (kiln_operand){good.data, good.bytes, (kiln_dtype)99, 0};
            expect(t, &s, "an unknown dtype", KILN_INVALID_ARGUMENT, name);
            *part->operand = (kiln_operand){good.data, good.bytes, good.dtype, -1};
            expect(t, &s, "a negative pitch", KILN_INVALID_ARGUMENT, name);
            *part->operand = (kiln_operand){0};
            expect(t, &s, "nothing", part->spec->is_optional && !part->spec->group ? KILN_OK : KILN_INVALID_ARGUMENT,
                   name);
            *part->operand = good;
        }
    }
}

static void an_output_overlaps_an_input_only_exactly_and_where_the_header_allows(void **state)
{
    struct trial *t = *state;
    struct specimen s;
    for (int index = 0; next_specimen(&s, &index);) {
        const kiln_operand y = *s.parts[0].operand;
        for (const struct part *part = s.parts + 1; part < s.parts + s.part_count; part++) {
            const kiln_operand good = *part->operand;
            size_t element = kiln_dtype_size(good.dtype);
            char words[64];
            snprintf(words, sizeof words, "%s overlaps %s;", s.parts[0].name, part->name);
            part->operand->data = y.data;
            const bool is_in_place = part->spec->may_be_output && good.bytes == y.bytes;
            expect(t, &s, "the same start", is_in_place ? KILN_OK : KILN_INVALID_ARGUMENT, words);
            part->operand->data = (char *)y.data - good.bytes + element;
            expect(t, &s, "one element in common", KILN_INVALID_ARGUMENT, words);
            part->operand->data = (char *)y.data - good.bytes;
            expect(t, &s, "no element in common", KILN_OK, words);
            *part->operand = good;
        }
    }
}

/* Which operands may be the output, and which may be left out, as kiln.h promises. The tests above trust the tables. */
static void the_tables_allow_in_place_and_absent_operands_where_the_header_does(void **state)
{
    (void)state;
    char in_place[512] = "", optional[512] = "";
    for (uint32_t op = 1; kiln_find_operation(op); op++) {
        const kiln_operation *operation = kiln_find_operation(op);
        for (const kiln_tensor_spec *tensor = operation->tensors; !tensor->is_written; tensor++) {
            char *lists[] = {tensor->may_be_output ? in_place : NULL,
                             tensor->is_optional && !tensor->group ? optional : NULL};
            for (size_t i = 0; i < COUNT(lists); i++)
                if (lists[i] && op <= KILN_OP_ATTENTION)
                    snprintf(lists[i] + strlen(lists[i]), sizeof in_place - strlen(lists[i]), "%s.%s ",
                             operation->form->operation, tensor->name);
        }
    }
    assert_string_equal(in_place, "activation.x linear.residual conv.residual separable.residual softmax.x norm.x "
                                  "norm.residual binary.a binary.b ");
    assert_string_equal(
        optional,
        "linear.bias linear.residual conv.bias conv.residual separable.depthwise_bias "
        "separable.bias separable.residual norm.residual norm.gamma norm.beta attention.mask attention.lengths ");
}

static void expect_refused_value(struct trial *t, struct specimen *s, const kiln_attribute_spec *attribute, int entry,
                                 int64_t value)
{
    char subscript[16] = "", words[96];
    if (attribute->length)
        snprintf(subscript, sizeof subscript, "[%d]", entry);
    snprintf(words, sizeof words, ": %s%s is %lld", attribute->name, subscript, (long long)value);
    const bool is_past_limit =
        value > attribute->max && attribute->type != KILN_ATTRIBUTE_ENUM && !attribute->counts_axes;
    const int64_t good = kiln_attribute_value(&s->desc, attribute, entry);
    set_attribute(&s->desc, attribute, entry, value);
    expect(t, s, "a value out of range", is_past_limit ? KILN_TOO_LARGE : KILN_INVALID_ARGUMENT, words);
    set_attribute(&s->desc, attribute, entry, good);
}

static void expect_range(struct trial *t, struct specimen *s, const kiln_attribute_spec *attribute, int entry)
{
    const bool is_wide = attribute->type == KILN_ATTRIBUTE_INT64;
    expect_refused_value(t, s, attribute, entry, attribute->min - 1);
    expect_refused_value(t, s, attribute, entry, is_wide ? INT64_MIN : INT32_MIN);
    if (attribute->max < INT64_MAX) {
        expect_refused_value(t, s, attribute, entry, attribute->max + 1);
        expect_refused_value(t, s, attribute, entry, is_wide ? INT64_MAX : INT32_MAX);
        return;
    }
    const int64_t good = kiln_attribute_value(&s->desc, attribute, entry);
    set_attribute(&s->desc, attribute, entry, INT64_MAX);
    assert_int_equal(kiln_explain(t->ctx, &s->desc.head, ignore, NULL), KILN_TOO_LARGE);
    set_attribute(&s->desc, attribute, entry, good);
}

static void each_size_rank_and_enum_is_refused_by_name_outside_its_range(void **state)
{
    struct trial *t = *state;
    struct specimen s;
    for (int index = 0; next_specimen(&s, &index);)
        for (int i = 0; i < s.operation->attribute_count; i++) {
            const kiln_attribute_spec *attribute = &s.operation->attributes[i];
            for (int entry = 0; attribute->max && entry < kiln_attribute_length(&s.desc, attribute); entry++)
                expect_range(t, &s, attribute, entry);
        }
}

static void every_operation_takes_an_empty_batch_and_plans_nothing(void **state)
{
    struct trial *t = *state;
    struct specimen s;
    for (int index = 0; make_specimen(&s, index, 0); index++) {
        const kiln_plan *plan;
        if (strcmp(s.name, "linear_of_many_features") == 0) /* its items are features, of which there must be some */
            continue;
        for (int i = 1; i < s.part_count; i++)
            s.parts[i].operand->data = (void *)((uintptr_t)i << 32);
        if (s.parts[0].spec->role != KILN_ROLE_CONVERTED && s.part_count > 1) /* else only y gives its dtype */
            *s.parts[0].operand = (kiln_operand){0};
        assert_ok(t->ctx, kiln_prepare(t->ctx, &s.desc.head, &plan));
        assert_int_equal(plan->step_count, 0);
    }
}

/* Spoils the specimen of that name with a statement on its descriptor, d. */
#define expect_spoilt(name, spoil, status, words)  \
    do {                                           \
        struct specimen s;                         \
        find_specimen(&s, #name, ITEMS);           \
        __typeof__(s.desc.name) *d = &s.desc.name; \
        spoil;                                     \
        expect(*state, &s, #spoil, status, words); \
    } while (0)

static void what_no_table_can_say_is_checked_too(void **state)
{
    const kiln_status invalid = KILN_INVALID_ARGUMENT;
    expect_spoilt(attention, d->scale = -1e39, invalid, "scale is -1e+39");
    expect_spoilt(norm, d->epsilon = 1e39, invalid, "epsilon is 1e+39");
    expect_spoilt(permute, d->order[1] = -1, invalid, "order[1] is -1");
    expect_spoilt(permute, d->order[1] = 3, invalid, "order[1] is 3");
    expect_spoilt(separable, d->depthwise_batch_norm.epsilon = -1, invalid, ": depthwise_batch_norm.epsilon is -1");
    expect_spoilt(separable, d->batch_norm.epsilon = -1, invalid, ": batch_norm.epsilon is -1");
    expect_spoilt(separable, d->depthwise_activation = 5, invalid, "the activation 0x0000000000000005");
    require_cell("separable", "f16", "none");
    expect_spoilt(separable, d->activation = 6, invalid, "the activation 0x0000000000000006");
}

static void rows_that_overflow_are_refused_unless_the_tensor_is_empty(void **state)
{
    const int64_t vast = INT64_C(1) << 30, shape[KILN_MAX_RANK] = {vast, vast, vast, 0, 1};
    const int order[KILN_MAX_RANK] = {0, 1, 2, 3, 4};
    expect_spoilt(attention, d->batch = d->heads = d->key_heads = d->queries = vast, KILN_TOO_LARGE,
                  "the number of rows of q overflows 64 bits");
    expect_spoilt(permute, (d->rank = 5, memcpy(d->shape, shape, sizeof shape), memcpy(d->order, order, sizeof order)),
                  KILN_OK, "");
}

static void an_empty_input_may_point_into_the_output(void **state)
{
    expect_spoilt(attention, (d->keys = 0, d->k.data = (char *)d->y.data + 16), KILN_OK, "");
}

static void columns_of_one_buffer_overlap_only_where_they_meet(void **state)
{
    struct trial *t = *state;
    struct specimen s = {.name = "activation", .desc.activate = kiln_activate_defaults()};
    kiln_activate_desc *d = &s.desc.activate;
    const kiln_operand whole = {(void *)4096, 4096, KILN_F32, 0};
    d->rows = 4;
    d->columns = 8;
    d->x = kiln_slice(whole, 0, 20);
    for (int first = 1; first < 20; first++) {
        d->y = kiln_slice(whole, first, 20);
        expect(t, &s, "a slice", first >= 8 && first <= 12 ? KILN_OK : KILN_INVALID_ARGUMENT, "y overlaps x");
    }
    d->y = kiln_slice(whole, 0, 21);
    expect(t, &s, "another pitch", KILN_INVALID_ARGUMENT, "y overlaps x");
    d->rows = 1;
    expect(t, &s, "another pitch but one row", KILN_OK, "");
}

/* Each takes the descriptor of its own operation, here one whose output is too short, and no other. */
static void each_operations_own_function_checks_its_descriptor(void **state)
{
    struct trial *t = *state;
    struct specimen s;
    for (int index = 0; next_specimen(&s, &index);) {
        s.parts[0].operand->bytes = 0;
#define TRY_AS(code, name)                                                                      \
    assert_int_equal(kiln_##name(t->ctx, &s.desc.name),                                         \
                     s.desc.head.op == (code) ? KILN_BUFFER_TOO_SMALL : KILN_INVALID_ARGUMENT); \
    assert_int_equal(kiln_##name(NULL, &s.desc.name), KILN_INVALID_ARGUMENT);
        KILN_OPERATIONS(TRY_AS)
        s.desc.head.size = (s.operation->released_size ? s.operation->released_size : s.desc.head.size) - 8;
        expect(t, &s, "a short descriptor", KILN_INVALID_ARGUMENT, "start from its defaults function");
    }
}

#define assert_invalid(call, sentence) assert_refused(ctx, call, KILN_INVALID_ARGUMENT, sentence)

static void calls_on_memory_refuse_what_means_nothing(void **state)
{
    kiln_context *ctx = ((struct trial *)*state)->ctx;
    kiln_operand operand;
    char host[4] = "";
    assert_invalid(kiln_alloc(ctx, NULL, KILN_F32, 1), "kiln_alloc: operand is NULL");
    assert_invalid(kiln_alloc(ctx, &operand, KILN_NO_DTYPE, 1), "kiln_alloc: dtype is 0, which is no kiln_dtype");
    assert_invalid(kiln_alloc(ctx, &operand, KILN_F32, -1), "kiln_alloc: count is -1, and must be at least 0");
    assert_ok(ctx, kiln_alloc(ctx, &operand, KILN_F32, 0));
    assert_ok(ctx, kiln_upload(ctx, operand, NULL, 0));
    assert_invalid(kiln_upload(ctx, operand, host, 4), "kiln_upload: the device pointer is NULL");
    assert_ok(ctx, kiln_free(ctx, NULL));
    assert_ok(ctx, kiln_alloc(ctx, &operand, KILN_F32, 1));
    assert_invalid(kiln_download(ctx, NULL, operand, 4), "kiln_download: the host pointer is NULL");
    assert_int_equal(kiln_slice(operand, 2, 0).bytes, 0);
    assert_int_equal(kiln_slice(operand, -1, 0).bytes, 0);
    assert_ok(ctx, kiln_free(ctx, &operand));
    assert_null(kiln_dtype_name((kiln_dtype)99));
    assert_int_equal(kiln_dtype_size((kiln_dtype)99), 0);
}

static void calls_on_graphs_refuse_what_is_out_of_turn(void **state)
{
    kiln_context *ctx = ((struct trial *)*state)->ctx;
    kiln_graph *graph, *another;
    double seconds;
    assert_invalid(kiln_capture_end(ctx, &graph), "kiln_capture_end: kiln_capture_begin was not called");
    assert_invalid(kiln_graph_launch(ctx, NULL), "kiln_graph_launch: graph is NULL");
    assert_ok(ctx, kiln_capture_begin(ctx));
    assert_ok(ctx, kiln_capture_end(ctx, &graph));
    assert_invalid(kiln_graph_time(ctx, graph, 0, &seconds), NULL);
    assert_invalid(kiln_graph_time(ctx, graph, 1, NULL), NULL);

    assert_ok(ctx, kiln_capture_begin(ctx));
    assert_refused(ctx, kiln_capture_begin(ctx), KILN_CAPTURING, "kiln_capture_begin: the handle is capturing already");
    assert_refused(ctx, kiln_set_stream(ctx, NULL), KILN_CAPTURING, NULL);
    assert_refused(ctx, kiln_graph_launch(ctx, graph), KILN_CAPTURING, NULL);
    assert_invalid(kiln_capture_end(ctx, NULL), "kiln_capture_end: graph is NULL");
    assert_invalid(kiln_capture_end(ctx, &another), "kiln_capture_end: kiln_capture_begin was not called");
    assert_ok(ctx, kiln_graph_free(ctx, graph));
}

static void calls_on_handles_refuse_what_means_nothing(void **state)
{
    kiln_context *ctx = ((struct trial *)*state)->ctx;
    const kiln_linear_desc desc = kiln_linear_defaults();
    assert_invalid(kiln_run(ctx, NULL), "kiln_run: desc is NULL");
    assert_invalid(kiln_explain(ctx, &desc.head, NULL, NULL), "kiln_explain: visit is NULL");
    assert_invalid(kiln_force_variant(ctx, "general", -1), "kiln_force_variant: splits is -1; it cannot be negative");

    kiln_options options = device_options();
    options.device = -2;
    kiln_status status = kiln_open(&ctx, &kiln_default_bundle, &options);
    assert_invalid(status, "kiln_open: options.device is -2; it is an ordinal, or -1");
    kiln_close(ctx);
    status = kiln_open(&ctx, NULL, NULL);
    assert_invalid(status, "kiln_open: bundle is NULL");
    kiln_close(ctx);
    for (int sm = 0; sm <= 87; sm += 87) {
        status = kiln_open_offline(&ctx, &kiln_default_bundle, sm, !sm);
        assert_invalid(status, NULL);
        kiln_close(ctx);
    }
}

static void every_call_survives_a_null_handle(void **state)
{
    (void)state;
    const kiln_linear_desc desc = kiln_linear_defaults();
    const kiln_plan *plan = &(kiln_plan){0};
    kiln_operand operand = {&operand, 4, KILN_F32, 0};
    kiln_graph *graph;
    const kiln_status statuses[] = {
        kiln_open(NULL, &kiln_default_bundle, NULL),
        kiln_set_stream(NULL, NULL),
        kiln_set_scratch(NULL, NULL, 0),
        kiln_force_variant(NULL, NULL, 0),
        kiln_free(NULL, &operand),
        kiln_wait(NULL),
        kiln_capture_begin(NULL),
        kiln_capture_end(NULL, &graph),
        kiln_run(NULL, &desc.head),
        kiln_prepare(NULL, &desc.head, &plan),
        kiln_explain(NULL, &desc.head, ignore, NULL),
        kiln_run_template(NULL, NULL, "", "", KILN_F32, 0, 0, NULL, 0, NULL),
    };
    for (size_t i = 0; i < COUNT(statuses); i++)
        assert_int_equal(statuses[i], KILN_INVALID_ARGUMENT);
    assert_null(plan);
    assert_int_equal(kiln_conv_inspect(NULL, NULL), KILN_INVALID_ARGUMENT);
    assert_int_equal(kiln_conv_inspect(NULL, &(kiln_conv_info){0}), KILN_INVALID_ARGUMENT);
    assert_int_equal(kiln_activation_named(NULL), KILN_NO_ACTIVATION);
    assert_int_equal(kiln_each_target(&kiln_default_bundle, NULL, NULL), KILN_OK);
    assert_int_equal(kiln_each_kernel(&kiln_default_bundle, NULL, NULL), KILN_OK);
    assert_null(kiln_get_device(NULL));
    assert_int_equal(kiln_recorded_manifest(NULL, NULL, 0), 0);
    assert_int_equal(kiln_each_kernel(NULL, NULL, NULL), KILN_BAD_BUNDLE);
    assert_non_null(strstr(kiln_error(NULL), "there is no handle"));
    assert_string_equal(kiln_status_name(KILN_TOO_LARGE), "KILN_TOO_LARGE");
    assert_string_equal(kiln_status_name((kiln_status)99), "an unknown status");
}

SUITE(misuse, ON_ONE_TARGET, TEST(every_operation_has_a_specimen_that_is_accepted),
      TEST(each_operand_of_each_operation_is_checked_and_named),
      TEST(an_output_overlaps_an_input_only_exactly_and_where_the_header_allows),
      TEST(the_tables_allow_in_place_and_absent_operands_where_the_header_does),
      TEST(each_operations_own_function_checks_its_descriptor),
      TEST(each_size_rank_and_enum_is_refused_by_name_outside_its_range),
      TEST(every_operation_takes_an_empty_batch_and_plans_nothing), TEST(what_no_table_can_say_is_checked_too),
      TEST(rows_that_overflow_are_refused_unless_the_tensor_is_empty), TEST(an_empty_input_may_point_into_the_output),
      TEST(columns_of_one_buffer_overlap_only_where_they_meet), TEST(calls_on_memory_refuse_what_means_nothing),
      TEST(calls_on_graphs_refuse_what_is_out_of_turn), TEST(calls_on_handles_refuse_what_means_nothing),
      TEST(every_call_survives_a_null_handle))
