/* The modifiers and operands of one statement. */
#include "isa/isa.h"

#include <stdarg.h>
#include <stdio.h>

void reject(const struct decoder *d, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct lexer at = d->lexer;
    at.line = d->statement.line;
    syntax_error(&at, "%.*s %s", WORD_ARGS(d->statement.opcode), text);
}

void need_sm(const struct decoder *d, unsigned sm)
{
    if (d->program->sm < sm)
        reject(d, "needs sm_%u, but the target is sm_%u", sm, d->program->sm);
}

/* The instruction's own name comes out as the first modifier. */
void split_opcode(struct decoder *d, struct word opcode)
{
    d->statement.opcode = opcode;
    for (int start = 0, end = 0; end <= opcode.length; end++) {
        if (end < opcode.length && opcode.text[end] != '.')
            continue;
        if (end == start || d->statement.modifier_count == MAX_MODIFIERS)
            reject(d, "is malformed");
        d->statement.modifiers[d->statement.modifier_count++] = (struct word){opcode.text + start, end - start};
        start = end + 1;
    }
}

static struct word *find_choice(struct decoder *d, const char *choices, int *index)
{
    for (unsigned i = 0; i < d->statement.modifier_count; i++) {
        struct word *modifier = &d->statement.modifiers[i];
        const char *choice = choices;
        for (*index = 0; modifier->length && *choice; ++*index) {
            int length = 0;
            while (choice[length] > ' ')
                length++;
            if (same_word(*modifier, (struct word){choice, length}))
                return modifier;
            choice += length + (choice[length] == ' ');
        }
    }
    return NULL;
}

bool has_modifier(struct decoder *d, const char *choices)
{
    int index;
    return find_choice(d, choices, &index);
}

int take_choice(struct decoder *d, const char *choices)
{
    int index;
    struct word *modifier = find_choice(d, choices, &index);
    if (!modifier)
        return -1;
    modifier->length = 0;
    return index;
}

int need_choice(struct decoder *d, const char *choices)
{
    int index = take_choice(d, choices);
    if (index < 0)
        reject(d, "needs one of these modifiers: %s", choices);
    return index;
}

bool take(struct decoder *d, const char *modifier)
{
    return take_choice(d, modifier) >= 0;
}

unsigned take_flag(struct decoder *d, const char *modifier, enum flag flag)
{
    return take(d, modifier) ? flag : 0;
}

/* The first type that is still there, and its position. */
static enum type first_type(const struct decoder *d, unsigned *position)
{
    for (*position = 0; *position < d->statement.modifier_count; ++*position) {
        struct word modifier = d->statement.modifiers[*position];
        enum type type = modifier.length ? type_named(modifier) : NO_TYPE;
        if (type)
            return type;
    }
    return NO_TYPE;
}

bool has_type(const struct decoder *d, type_set wanted)
{
    unsigned position;
    return T(first_type(d, &position)) & wanted;
}

enum type take_type(struct decoder *d, type_set allowed)
{
    unsigned position;
    enum type type = first_type(d, &position);
    if (type && !(T(type) & allowed))
        reject(d, "does not take the type .%s there", types[type].name);
    if (type)
        d->statement.modifiers[position].length = 0;
    return type;
}

enum type need_type(struct decoder *d, type_set allowed)
{
    enum type type = take_type(d, allowed);
    if (!type)
        reject(d, "lacks a type that the simulator knows");
    return type;
}

void start_operand(struct decoder *d)
{
    if (d->statement.operand_count++)
        expect(&d->lexer, ",");
}

unsigned operands_left(const struct decoder *d)
{
    unsigned count = 0;
    for (struct lexer ahead = d->lexer; !next_is(&ahead, ";");)
        count += word_is(advance(&ahead), ",");
    return count;
}

static struct value special_register(struct decoder *d, struct word name)
{
    static const struct {
        const char *name;
        enum input_kind kind;
        uint32_t value;
        bool has_axis;
    } specials[] = {
        {"%tid", INPUT_TID, 0, true},
        {"%ntid", INPUT_NTID, 0, true},
        {"%ctaid", INPUT_CTAID, 0, true},
        {"%nctaid", INPUT_NCTAID, 0, true},
        {"%laneid", INPUT_LANE, 0, false},
        {"%warpid", INPUT_WARP, 0, false},
        {"%nwarpid", INPUT_CONSTANT, 64, false},
        {"%smid", INPUT_SM, 0, false},
        {"%nsmid", INPUT_SM_COUNT, 0, false},
        {"%lanemask_lt", INPUT_LANE_MASK, 1, false},
        {"%lanemask_eq", INPUT_LANE_MASK, 2, false},
        {"%lanemask_le", INPUT_LANE_MASK, 3, false},
        {"%lanemask_gt", INPUT_LANE_MASK, 4, false},
        {"%lanemask_ge", INPUT_LANE_MASK, 6, false},
        {"%dynamic_smem_size", INPUT_DYNAMIC_SIZE, 0, false},
        {"%total_smem_size", INPUT_TOTAL_SHARED, 0, false},
    };
    if (word_is(name, "%clock") || word_is(name, "%clock64") || word_is(name, "%globaltimer"))
        return emit_clock(d);
    unsigned axis = (unsigned)(name.text[name.length - 1] - 'x');
    bool has_axis = name.length > 2 && name.text[name.length - 2] == '.' && axis < 3;
    struct word stem = {name.text, name.length - (has_axis ? 2 : 0)};
    for (size_t i = 0; i < COUNT(specials); i++)
        if (specials[i].has_axis == has_axis && word_is(stem, specials[i].name))
            return narrow(input_row(d, specials[i].kind, has_axis ? axis : specials[i].value));
    reject(d, "uses the unknown name '%.*s'", WORD_ARGS(name));
}

static int64_t read_offset(struct decoder *d)
{
    return next_is(&d->lexer, "+") || next_is(&d->lexer, "-") ? (int64_t)expect_literal(&d->lexer).bits : 0;
}

static struct value named_value(struct decoder *d, enum type type, bool is_destination)
{
    struct word name = expect_name(&d->lexer);
    unsigned index;
    struct symbol *symbol = find_symbol(d, name, &index);
    if (symbol && symbol->kind == SYMBOL_REGISTER) {
        if (symbol->bits < types[type].bits || (symbol->bits == 1) != (type == PRED))
            reject(d, "needs a .%s operand, which %.*s cannot hold", types[type].name, WORD_ARGS(name));
        struct value value = register_value(d, symbol, index);
        return is_destination || types[type].bits == 64 ? value : narrow(value.low);
    }
    if (is_destination)
        reject(d, "writes '%.*s', which is no register", WORD_ARGS(name));
    if (symbol && symbol->kind == SYMBOL_VARIABLE)
        return variable_address(d, symbol, read_offset(d));
    struct value special = special_register(d, name);
    return types[type].bits == 64 ? special : narrow(special.low);
}

struct value parse_value(struct decoder *d, enum type type, bool is_destination)
{
    if (is_destination && accept(&d->lexer, "_"))
        return (struct value){ROW_SINK, ROW_SINK + 1};
    if (!is_destination && type == PRED && accept(&d->lexer, "!")) {
        struct value inverse = narrow(temporary(d).low);
        emit_logic(d, LOGIC_XOR, inverse, named_value(d, PRED, false), ONES_VALUE);
        return inverse;
    }
    if (is_destination || (d->lexer.token == TOKEN_NAME && !next_is(&d->lexer, "WARP_SZ")))
        return named_value(d, type, is_destination);
    return constant(d, literal_bits(&d->lexer, expect_literal(&d->lexer), type));
}

struct value read_source(struct decoder *d, enum type type)
{
    start_operand(d);
    return parse_value(d, type, false);
}

struct value read_destination(struct decoder *d, enum type type)
{
    start_operand(d);
    return parse_value(d, type, true);
}

row_id read_second_destination(struct decoder *d)
{
    return accept(&d->lexer, "|") ? parse_value(d, PRED, true).low : ROW_SINK;
}

void read_vector(struct decoder *d, enum type type, unsigned count, bool is_destination, struct value *values)
{
    start_operand(d);
    bool braced = count > 1 || next_is(&d->lexer, "{");
    if (braced)
        expect(&d->lexer, "{");
    for (unsigned i = 0; i < count; i++) {
        if (i)
            expect(&d->lexer, ",");
        values[i] = parse_value(d, type, is_destination);
    }
    if (braced)
        expect(&d->lexer, "}");
}

/* Sets source a and the offset. Naming a variable also settles the space: a function's .param lives in local memory. */
void read_address(struct decoder *d, struct instr *in)
{
    start_operand(d);
    expect(&d->lexer, "[");
    struct value base = NO_VALUE;
    if (d->lexer.token == TOKEN_NAME) {
        struct word name = advance(&d->lexer);
        unsigned index;
        struct symbol *symbol = find_symbol(d, name, &index);
        in->offset = read_offset(d);
        if (symbol && symbol->kind == SYMBOL_REGISTER) {
            base = register_value(d, symbol, index);
        } else if (symbol && symbol->kind == SYMBOL_VARIABLE) {
            enum space space = symbol->variable.space;
            if (in->space != space && in->space != SPACE_GENERIC && (in->space != SPACE_PARAM || space != SPACE_LOCAL))
                reject(d, "names %.*s, which is in another state space", WORD_ARGS(name));
            in->space = space;
            if (space == SPACE_PARAM)
                in->offset = (int64_t)(symbol->variable.address + (uint64_t)in->offset);
            else
                base = variable_address(d, symbol, 0);
        } else {
            reject(d, "uses the unknown name '%.*s'", WORD_ARGS(name));
        }
    } else {
        in->offset = (int64_t)expect_literal(&d->lexer).bits;
    }
    expect(&d->lexer, "]");
    set_source(in, SRC_A, base);
}
