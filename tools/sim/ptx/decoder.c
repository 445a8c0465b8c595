/* The body of an entry: declarations, scopes, labels and statements. Calls are inlined. */
#include "ptx/decoder.h"

#include <stdlib.h>

enum { MAX_STEPS = (1 << 19) - 1, MAX_CALL_DEPTH = 16 };

void emit(struct decoder *d, struct instr in)
{
    if (d->kernel->code_count == MAX_STEPS)
        syntax_error(&d->lexer, "a kernel holds at most %d instructions", MAX_STEPS);
    in.line = d->statement.line;
    in.guard = d->statement.guard;
    in.guard_negated = d->statement.guard_negated;
    in.counter = d->statement.counter;
    d->statement.counter = KILN_SIM_CLASS_COUNT;
    APPEND(d->kernel->code, d->kernel->code_count, in);
}

void emit_jump(struct decoder *d, struct word label)
{
    struct pending_jump jump = {label, d->kernel->code_count};
    emit(d, (struct instr){.step = STEP_BRANCH});
    APPEND(d->jumps, d->jump_count, jump);
}

void add_to_list(struct decoder *d, struct value value, enum type type)
{
    APPEND(d->kernel->lists, d->kernel->list_count, value.low);
    if (types[type].bits == 64)
        APPEND(d->kernel->lists, d->kernel->list_count, value.high);
}

static void declare_label(struct decoder *d, struct word name)
{
    declare(d, (struct symbol){SYMBOL_LABEL, name, .label = d->kernel->code_count});
}

static void read_registers(struct decoder *d)
{
    struct variable attributes = read_attributes(&d->lexer, SPACE_GENERIC);
    if (attributes.size > (types[attributes.type].bits + 7) / 8)
        syntax_error(&d->lexer, "vector registers are not supported");
    do {
        struct word name = expect_name(&d->lexer);
        unsigned range = 0;
        if (accept(&d->lexer, "<")) {
            range = expect_count(&d->lexer, UINT32_MAX);
            expect(&d->lexer, ">");
        }
        declare_registers(d, name, types[attributes.type].bits, range);
    } while (accept(&d->lexer, ","));
    expect(&d->lexer, ";");
}

static void read_variables(struct decoder *d, enum space space)
{
    struct variable attributes = read_attributes(&d->lexer, space);
    do
        declare_variable(d, read_declarator(&d->lexer, attributes));
    while (accept(&d->lexer, ","));
    expect(&d->lexer, ";");
}

static void read_directive(struct decoder *d)
{
    struct lexer *lexer = &d->lexer;
    if (accept(lexer, ".reg"))
        read_registers(d);
    else if (accept(lexer, ".shared"))
        read_variables(d, SPACE_SHARED);
    else if (accept(lexer, ".local") || accept(lexer, ".param"))
        read_variables(d, SPACE_LOCAL);
    else if (accept(lexer, ".pragma"))
        skip_past(lexer, ";");
    else if (next_is(lexer, ".loc"))
        skip_line(lexer);
    else
        syntax_error(lexer, "unknown directive '%.*s'", WORD_ARGS(lexer->word));
}

static void start_statement(struct decoder *d)
{
    memset(&d->statement, 0, sizeof d->statement);
    d->statement.line = d->lexer.line;
    d->statement.counter = KILN_SIM_CLASS_COUNT;
}

static void read_statement(struct decoder *d)
{
    struct lexer *lexer = &d->lexer;
    start_statement(d);
    if (accept(lexer, "@")) {
        d->statement.opcode = (struct word){"the guard", 9};
        d->statement.guard_negated = accept(lexer, "!");
        d->statement.guard = parse_value(d, PRED, true).low;
    }
    struct word name = expect_name(lexer);
    if (!d->statement.guard && accept(lexer, ":")) {
        if (accept(lexer, ".branchtargets")) {
            declare(d, (struct symbol){SYMBOL_BRANCH_TARGETS, name, .targets = *lexer});
            skip_past(lexer, ";");
        } else {
            declare_label(d, name);
        }
        return;
    }
    split_opcode(d, name);
    decode_instruction(d);
    expect(lexer, ";");
}

static void read_block(struct decoder *d)
{
    struct scope scope = open_scope(d);
    expect(&d->lexer, "{");
    while (!accept(&d->lexer, "}")) {
        if (next_is(&d->lexer, "{"))
            read_block(d);
        else if (d->lexer.token == TOKEN_DIRECTIVE)
            read_directive(d);
        else
            read_statement(d);
    }
    close_scope(d, scope);
}

static void go_to_signature(struct decoder *d, const struct routine *routine)
{
    d->lexer = routine->signature;
    d->lexer.escape = &d->escape;
}

/* Makes each formal parameter in the next list another name for the caller's register or variable. */
static unsigned bind_parameters(struct decoder *d, const struct symbol *arguments, unsigned bound, unsigned count)
{
    if (!accept(&d->lexer, "(") || accept(&d->lexer, ")"))
        return bound;
    do {
        enum symbol_kind kind = word_is(advance(&d->lexer), ".reg") ? SYMBOL_REGISTER : SYMBOL_VARIABLE;
        struct variable formal = read_declarator(&d->lexer, read_attributes(&d->lexer, SPACE_LOCAL));
        if (bound == count || arguments[bound].kind != kind)
            reject(d, "passes nothing that suits %.*s", WORD_ARGS(formal.name));
        struct symbol alias = arguments[bound++];
        alias.name = formal.name;
        declare(d, alias);
    } while (accept(&d->lexer, ","));
    expect(&d->lexer, ")");
    return bound;
}

void inline_routine(struct decoder *d, const struct routine *routine, const struct symbol *arguments, unsigned count)
{
    if (++d->call_depth > MAX_CALL_DEPTH)
        reject(d, "nests more than %d deep; recursion is not supported", MAX_CALL_DEPTH);
    struct lexer caller = d->lexer;
    struct scope scope = open_scope(d);
    if (d->statement.guard) {
        d->statement.guard_negated = !d->statement.guard_negated;
        emit_jump(d, RETURN_LABEL);
    }
    go_to_signature(d, routine);
    unsigned bound = bind_parameters(d, arguments, 0, count);
    expect_name(&d->lexer);
    if (bind_parameters(d, arguments, bound, count) != count)
        reject(d, "passes too many arguments");
    accept(&d->lexer, ".noreturn");
    read_block(d);
    declare_label(d, RETURN_LABEL);
    close_scope(d, scope);
    d->lexer = caller;
    d->call_depth--;
    start_statement(d);
}

static void read_block_shape(struct lexer *lexer, uint32_t shape[3])
{
    for (int axis = 0; axis < 3; axis++)
        shape[axis] = axis == 0 || accept(lexer, ",") ? expect_count(lexer, 1024) : 1;
}

static void read_signature(struct decoder *d)
{
    struct lexer *lexer = &d->lexer;
    expect_name(lexer);
    if (accept(lexer, "(") && !accept(lexer, ")")) {
        do {
            expect(lexer, ".param");
            declare_variable(d, read_declarator(lexer, read_attributes(lexer, SPACE_PARAM)));
        } while (accept(lexer, ","));
        expect(lexer, ")");
    }
    while (lexer->token == TOKEN_DIRECTIVE) {
        if (accept(lexer, ".maxntid")) {
            uint32_t shape[3];
            read_block_shape(lexer, shape);
            d->kernel->max_threads = shape[0] * shape[1] * shape[2];
        } else if (accept(lexer, ".reqntid")) {
            read_block_shape(lexer, d->kernel->required_block);
        } else if (accept(lexer, ".maxnreg")) {
            d->kernel->registers = expect_count(lexer, UINT16_MAX);
        } else if (accept(lexer, ".minnctapersm") || accept(lexer, ".maxnctapersm")) {
            expect_count(lexer, UINT32_MAX);
        } else if (accept(lexer, ".pragma")) {
            skip_past(lexer, ";");
        } else {
            syntax_error(lexer, "unknown directive '%.*s'", WORD_ARGS(lexer->word));
        }
    }
}

/* Strictly, dynamic shared memory has its declared alignment and no more. */
static uint32_t dynamic_start(const struct decoder *d)
{
    uint32_t alignment = MAX(d->dynamic_alignment, 16);
    uint32_t start = (uint32_t)align_up(SHARED_START + d->kernel->static_shared, alignment);
    bool generous = start % (2 * alignment) == 0 && !(d->kernel->tolerances & ALLOW_ALIGNED_SHARED);
    return generous ? start + alignment : start;
}

static bool read_entry(struct decoder *d, const struct routine *entry)
{
    if (setjmp(d->escape.jump))
        return false;
    go_to_signature(d, entry);
    for (size_t i = 0; i < d->program->variable_count; i++)
        declare_variable(d, d->program->variables[i]);
    read_signature(d);
    read_block(d);
    if (d->jump_count) {
        d->lexer.line = d->kernel->code[d->jumps[0].step].line;
        syntax_error(&d->lexer, "unknown label '%.*s'", WORD_ARGS(d->jumps[0].label));
    }
    start_statement(d);
    emit(d, (struct instr){.step = STEP_EXIT});
    guard_wgmma_registers(d);
    if (d->kernel->code_count > MAX_STEPS)
        syntax_error(&d->lexer, "a kernel holds at most %d instructions", MAX_STEPS);
    d->kernel->dynamic_start = dynamic_start(d);
    return true;
}

struct kernel *kernel_decode(const struct program *program, const struct routine *entry, unsigned tolerances,
                             struct problem *problem)
{
    struct kernel *kernel = allocate(sizeof *kernel);
    kernel->name = copy_text(entry->name.text, entry->name.length);
    kernel->file = program->file;
    kernel->tolerances = tolerances;
    kernel->row_count = FIXED_ROWS;
    struct decoder d = {.escape = {.file = program->file, .problem = problem}, .program = program, .kernel = kernel};
    bool decoded = read_entry(&d, entry);
    free(d.symbols);
    free(d.register_rows);
    free(d.jumps);
    free(d.uses);
    if (decoded)
        return kernel;
    kernel_free(kernel);
    return NULL;
}

void kernel_free(struct kernel *kernel)
{
    free(kernel->name);
    free(kernel->code);
    free(kernel->lists);
    free(kernel->inputs);
    free(kernel->params);
    free(kernel);
}
