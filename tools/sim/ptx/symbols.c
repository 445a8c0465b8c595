/* Scoped names, and the rows and addresses behind them. */
#include "ptx/decoder.h"

enum { MAX_ROWS = 1 << 18, MAX_REGISTERS = 1 << 22, MAX_DEPTH = 200, MAX_SPACE_BYTES = 512 * 1024 };

static uint32_t *bucket_of(struct decoder *d, struct word name)
{
    uint32_t hash = 0;
    for (int i = 0; i < name.length; i++)
        hash = hash * 31 + (unsigned char)name.text[i];
    return &d->buckets[hash % BUCKETS];
}

/* One more than the index of the innermost symbol of that name, or zero. A range must hold more than index. */
static uint32_t search(struct decoder *d, struct word name, bool in_range, unsigned index)
{
    uint32_t at = *bucket_of(d, name);
    for (; at; at = d->symbols[at - 1].shadowed) {
        const struct symbol *symbol = &d->symbols[at - 1];
        if (same_word(symbol->name, name) && (in_range ? index < symbol->range : !symbol->range))
            break;
    }
    return at;
}

struct symbol *find_symbol(struct decoder *d, struct word name, unsigned *index_in_range)
{
    uint32_t best = search(d, name, false, 0);
    *index_in_range = 0;
    /* %a12 may be the twelfth of %a<20> or the second of %a1<4>. */
    unsigned index = 0;
    for (unsigned scale = 1; name.length > 1 && scale < MAX_REGISTERS; scale *= 10) {
        unsigned digit = (unsigned)(name.text[--name.length] - '0');
        if (digit > 9)
            break;
        index += digit * scale;
        uint32_t found = digit || scale == 1 ? search(d, name, true, index) : 0;
        if (found > best) {
            best = found;
            *index_in_range = index;
        }
    }
    return best ? &d->symbols[best - 1] : NULL;
}

struct symbol *declare(struct decoder *d, struct symbol symbol)
{
    uint32_t *bucket = bucket_of(d, symbol.name);
    symbol.shadowed = *bucket;
    APPEND(d->symbols, d->symbol_count, symbol);
    *bucket = d->symbol_count;
    return &d->symbols[d->symbol_count - 1];
}

void declare_registers(struct decoder *d, struct word name, unsigned bits, unsigned range)
{
    if (range > MAX_REGISTERS - d->register_count || d->register_count == MAX_REGISTERS)
        syntax_error(&d->lexer, "a kernel declares at most %d registers", MAX_REGISTERS);
    declare(d,
            (struct symbol){SYMBOL_REGISTER, name, .bits = bits, .range = range, .first_register = d->register_count});
    for (unsigned i = 0; i < MAX(range, 1); i++)
        APPEND(d->register_rows, d->register_count, (row_id)ROW_ZERO);
}

static uint32_t place(struct decoder *d, uint32_t *used, const struct variable *variable)
{
    uint64_t start = align_up(*used, variable->alignment);
    if (start + variable->size > MAX_SPACE_BYTES)
        syntax_error(&d->lexer, "%.*s does not fit its state space", WORD_ARGS(variable->name));
    *used = (uint32_t)(start + variable->size);
    return (uint32_t)start;
}

void declare_variable(struct decoder *d, struct variable variable)
{
    if (variable.space == SPACE_LOCAL)
        variable.address = place(d, &d->kernel->local_bytes, &variable);
    if (variable.space == SPACE_PARAM) {
        variable.address = place(d, &d->kernel->param_bytes, &variable);
        struct param param = {(uint32_t)variable.address, variable.size};
        APPEND(d->kernel->params, d->kernel->param_count, param);
    }
    declare(d, (struct symbol){SYMBOL_VARIABLE, variable.name, .variable = variable,
                               .placed = variable.space != SPACE_SHARED});
}

struct scope open_scope(struct decoder *d)
{
    if (++d->depth > MAX_DEPTH)
        syntax_error(&d->lexer, "scopes nest more than %d deep", MAX_DEPTH);
    return (struct scope){d->symbol_count, d->jump_count};
}

/* Jumps wait for the end of their scope, since a label may follow its use and hide an outer one. */
void close_scope(struct decoder *d, struct scope scope)
{
    uint32_t kept = scope.jumps;
    for (uint32_t i = scope.jumps; i < d->jump_count; i++) {
        uint32_t found = search(d, d->jumps[i].label, false, 0);
        if (found > scope.symbols && d->symbols[found - 1].kind == SYMBOL_LABEL)
            d->kernel->code[d->jumps[i].step].target = d->symbols[found - 1].label;
        else
            d->jumps[kept++] = d->jumps[i];
    }
    d->jump_count = kept;
    while (d->symbol_count > scope.symbols) {
        const struct symbol *symbol = &d->symbols[--d->symbol_count];
        *bucket_of(d, symbol->name) = symbol->shadowed;
    }
    d->depth--;
}

static row_id new_rows(struct decoder *d, unsigned count)
{
    if (d->kernel->row_count > MAX_ROWS)
        syntax_error(&d->lexer, "a kernel uses at most %d registers and constants", MAX_ROWS);
    d->kernel->row_count += count;
    return d->kernel->row_count - count;
}

struct value register_value(struct decoder *d, const struct symbol *symbol, unsigned index_in_range)
{
    row_id *row = &d->register_rows[symbol->first_register + index_in_range];
    if (*row == ROW_ZERO)
        *row = new_rows(d, symbol->bits == 64 ? 2 : 1);
    if (d->program->sm == 90 && d->program->sm_suffix == 'a')
        APPEND(d->uses, d->use_count, ((struct register_use){d->kernel->code_count, *row}));
    return (struct value){*row, symbol->bits == 64 ? *row + 1 : ROW_ZERO};
}

row_id input_row(struct decoder *d, enum input_kind kind, uint32_t value)
{
    if (kind == INPUT_CONSTANT && (value == 0 || value == UINT32_MAX))
        return value ? ROW_ONES : ROW_ZERO;
    struct kernel *kernel = d->kernel;
    uint32_t *recent = &d->recent_inputs[scramble((uint64_t)kind << 32 | value) % BUCKETS];
    if (*recent >= kernel->input_count || kernel->inputs[*recent].kind != kind ||
        kernel->inputs[*recent].value != value) {
        struct input input = {kind, value, new_rows(d, 1)};
        *recent = kernel->input_count;
        APPEND(kernel->inputs, kernel->input_count, input);
    }
    return kernel->inputs[*recent].row;
}

struct value constant(struct decoder *d, uint64_t bits)
{
    row_id low = input_row(d, INPUT_CONSTANT, (uint32_t)bits);
    return (struct value){low, input_row(d, INPUT_CONSTANT, (uint32_t)(bits >> 32))};
}

struct value temporary(struct decoder *d)
{
    row_id row = ROW_TEMPORARY + 2 * d->statement.temporary_count++;
    if (row >= FIXED_ROWS)
        reject(d, "has too many operands");
    return (struct value){row, row + 1};
}

struct value variable_address(struct decoder *d, struct symbol *symbol, int64_t offset)
{
    struct variable *variable = &symbol->variable;
    if (variable->space == SPACE_SHARED && variable->size == 0) {
        d->dynamic_alignment = MAX(d->dynamic_alignment, variable->alignment);
        return narrow(input_row(d, INPUT_DYNAMIC_SHARED, (uint32_t)offset));
    }
    if (!symbol->placed) {
        variable->address = SHARED_START + place(d, &d->kernel->static_shared, variable);
        symbol->placed = true;
    }
    return constant(d, variable->address + (uint64_t)offset);
}
