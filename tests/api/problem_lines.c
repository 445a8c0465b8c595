/* A descriptor that the runtime writes as a line must come back the same when the tool reads that line. */
#include <stdio.h>

#include "cli/problem.h"
#include "harness/trial.h"
#include "specimens.h"

enum { LINE_SIZE = 1024, ROUNDS = 40 };

/* Draws other enums, flags and sizes, and sometimes a mixed precision. Many of the results are not valid. */
static void vary_specimen(struct trial *t, struct specimen *s)
{
    for (int i = 0; i < s->operation->attribute_count; i++) {
        const kiln_attribute_spec *attribute = &s->operation->attributes[i];
        if (attribute->type == KILN_ATTRIBUTE_FLAG)
            set_attribute(&s->desc, attribute, 0, draw(t, 0, 1));
        else if (attribute->type == KILN_ATTRIBUTE_ENUM && !attribute->is_math)
            set_attribute(&s->desc, attribute, 0, draw(t, 0, attribute->max));
        else if (attribute->type == KILN_ATTRIBUTE_INT64 && draw(t, 0, 5) == 0)
            set_attribute(&s->desc, attribute, 0, draw(t, 1, 2));
    }
    const int64_t f32_from_role = draw(t, KILN_ROLE_BIAS, KILN_ROLE_OUTPUT + 3);
    for (const struct part *part = s->parts; part < s->parts + s->part_count; part++) {
        const int role = part->spec->role;
        if (f32_from_role <= KILN_ROLE_OUTPUT && role >= KILN_ROLE_BIAS && role <= f32_from_role)
            part->operand->dtype = KILN_F32;
        if (role == KILN_ROLE_MASK && draw(t, 0, 1))
            part->operand->dtype = KILN_BOOL;
        if ((part->spec->is_optional || part->spec->may_be_unused) && !part->spec->group && draw(t, 0, 1))
            *part->operand = (kiln_operand){0};
    }
}

/* Returns false if the handle does not take the problem. */
static bool record_line(const kiln_head *desc, char line[LINE_SIZE])
{
    kiln_context *ctx;
    kiln_status status = kiln_open_offline(&ctx, &kiln_default_bundle, sm_of(settings.target), 8);
    assert_ok(ctx, status);
    assert_ok(ctx, kiln_record_problems(ctx));
    status = kiln_prepare(ctx, desc, NULL);
    assert_in_range(kiln_recorded_problems(ctx, line, LINE_SIZE), 0, LINE_SIZE - 1);
    kiln_close(ctx);
    return status == KILN_OK;
}

/* The problem points into `line`. */
static void read_line(struct problem *p, char *line)
{
    static char *words[MAX_KEYS];
    int count = 0;
    for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n"))
        words[count++] = word;
    *p = (struct problem){.operation = words[1], .words = words + 2, .word_count = count - 2};
    if (!describe_problem(p))
        fail_because("the tool refuses a recorded %s: %s", p->operation, p->message);
}

static void expect_same_descriptor(const struct specimen *s, union descriptor *read, const char *line)
{
    kiln_problem problem, read_problem;
    char error[KILN_ERROR_SIZE];
    assert_int_equal(kiln_inspect(&problem, s->operation, &s->desc.head, error), KILN_OK);
    assert_int_equal(kiln_inspect(&read_problem, s->operation, &read->head, error), KILN_OK);
    for (int i = 0; i < s->operation->attribute_count; i++) {
        const kiln_attribute_spec *attribute = &s->operation->attributes[i];
        const bool is_unused = attribute->key && !attribute->max && !kiln_takes_key(&problem, attribute);
        /* A size that the descriptor has gained may be zero for its default, so the shapes below stand for it. */
        const bool is_gained = s->operation->released_size && attribute->offset >= s->operation->released_size;
        if (attribute->type == KILN_ATTRIBUTE_REAL || is_unused || (is_gained && !attribute->key))
            continue;
        for (int entry = 0; entry < kiln_attribute_length(&s->desc, attribute); entry++)
            if (kiln_attribute_value(read, attribute, entry) != kiln_attribute_value(&s->desc, attribute, entry))
                fail_because("%s changed on its way through %s", attribute->name, line);
    }
    for (const struct part *part = s->parts; part < s->parts + s->part_count; part++) {
        kiln_matrix matrix;
        kiln_matrix_of(&problem, part->spec, &matrix);
        if (part->spec->may_be_unused && !(matrix.rows && matrix.columns))
            continue;
        if (((kiln_operand *)field_at(read, part->spec->offset))->dtype != part->operand->dtype)
            fail_because("the dtype of %s changed on its way through %s", part->name, line);
        const kiln_shape shape = kiln_shape_of(&problem, part->spec),
                         read_shape = kiln_shape_of(&read_problem, part->spec);
        if (part->operand->dtype && memcmp(shape.extents, read_shape.extents, sizeof shape.extents) != 0)
            fail_because("the shape of %s changed on its way through %s", part->name, line);
    }
}

static void the_tool_reads_each_recorded_problem_as_the_same_descriptor(void **state)
{
    struct trial *t = *state;
    struct specimen s;
    int all = 0;
    for (int index = 0; make_specimen(&s, index, 3); index++) {
        int compared = 0;
        for (int round = 0; round < ROUNDS; round++) {
            char line[LINE_SIZE], words[LINE_SIZE];
            struct problem read;
            make_specimen(&s, index, 3);
            if (round > 0)
                vary_specimen(t, &s);
            if (!record_line(&s.desc.head, line))
                continue;
            read_line(&read, memcpy(words, line, LINE_SIZE));
            expect_same_descriptor(&s, &read.desc, line);
            compared++;
        }
        assert_true(compared > 1 || !settings.complete);
        all += compared;
    }
    if (!all)
        skip_test();
}

static void a_recorded_problem_keeps_the_pitch_and_the_alignment_of_x(void **state)
{
    (void)state;
    require_cell("activation", "f16", "relu");
    char line[LINE_SIZE];
    struct problem read;
    kiln_activate_desc desc = kiln_activate_defaults();
    desc.rows = 3;
    desc.columns = 40;
    desc.activation = KILN_RELU;
    desc.x = desc.y = (kiln_operand){(void *)(4096 + 6), 4096, KILN_F16, 45};
    assert_true(record_line(&desc.head, line));
    assert_non_null(strstr(line, " activation x=3,40 act=relu dtype=f16 gap=5 offset=3\n"));
    read_line(&read, line);
    assert_int_equal(read.desc.activate.x.pitch, 45);
    assert_int_equal((uintptr_t)read.desc.activate.x.data % 16, 6);
}

static void a_recorded_cast_names_its_result_even_if_the_dtype_stays(void **state)
{
    (void)state;
    require_cell("cast", "f16", NULL);
    char line[LINE_SIZE];
    kiln_cast_desc desc = kiln_cast_defaults();
    desc.columns = 8;
    desc.x.dtype = desc.y.dtype = KILN_F16;
    assert_true(record_line(&desc.head, line));
    assert_non_null(strstr(line, " cast x=1,8 dtype=f16 to=f16\n"));
}

static void a_problem_with_an_unknown_activation_is_refused_while_recording_too(void **state)
{
    (void)state;
    struct specimen s;
    char line[LINE_SIZE];
    find_specimen(&s, "linear", 1);
    s.desc.linear.activation = 5;
    assert_false(record_line(&s.desc.head, line));
}

SUITE(problem_lines, ON_ONE_TARGET, TEST(the_tool_reads_each_recorded_problem_as_the_same_descriptor),
      TEST(a_recorded_cast_names_its_result_even_if_the_dtype_stays),
      TEST(a_problem_with_an_unknown_activation_is_refused_while_recording_too),
      TEST(a_recorded_problem_keeps_the_pitch_and_the_alignment_of_x))
