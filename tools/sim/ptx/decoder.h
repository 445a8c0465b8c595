/* Turns the statements of one entry into steps. Each instruction family pulls its modifiers and operands from here;
 * whatever it leaves over is an error. */
#ifndef SIM_DECODER_H
#define SIM_DECODER_H

#include "ptx/program.h"

enum symbol_kind { SYMBOL_REGISTER, SYMBOL_VARIABLE, SYMBOL_LABEL, SYMBOL_BRANCH_TARGETS };

struct symbol {
    enum symbol_kind kind;
    struct word name;
    uint32_t shadowed; /* one more than the index of the previous symbol in its bucket */
    /* A register, or a range of them such as %r<8>. Rows are given out on first use. */
    unsigned bits, range;
    uint32_t first_register; /* in decoder.register_rows */
    /* A variable. Shared ones get their address on first use, as a module's may belong to other entries. */
    struct variable variable;
    bool placed;
    uint32_t label;       /* a step's index */
    struct lexer targets; /* at the list after .branchtargets */
};

struct pending_jump {
    struct word label;
    uint32_t step;
};

/* A step that names a register. */
struct register_use {
    uint32_t step;
    row_id row;
};

enum { BUCKETS = 1024, MAX_MODIFIERS = 16 };

struct decoder {
    struct lexer lexer;
    struct escape escape;
    const struct program *program;
    struct kernel *kernel;

    struct symbol *symbols;
    row_id *register_rows;
    struct pending_jump *jumps;
    struct register_use *uses; /* only for sm_90a */
    uint32_t symbol_count, register_count, jump_count, use_count;
    uint32_t buckets[BUCKETS];
    uint32_t recent_inputs[BUCKETS]; /* a cache of indices into kernel.inputs */
    uint32_t dynamic_alignment;
    unsigned depth, call_depth;

    struct {
        struct word opcode, modifiers[MAX_MODIFIERS]; /* a modifier that was taken is empty */
        unsigned modifier_count, operand_count, temporary_count;
        uint32_t line;
        row_id guard;
        bool guard_negated;
        uint8_t counter;
    } statement;
};

/* An operand in rows. */
struct value {
    row_id low, high;
};
#define NO_VALUE ((struct value){ROW_ZERO, ROW_ZERO})
#define ONES_VALUE ((struct value){ROW_ONES, ROW_ONES})

static inline struct value narrow(row_id row)
{
    return (struct value){row, ROW_ZERO};
}

/* symbols.c */
struct scope {
    uint32_t symbols, jumps;
};
struct scope open_scope(struct decoder *d);
void close_scope(struct decoder *d, struct scope scope);
struct symbol *declare(struct decoder *d, struct symbol symbol);
void declare_registers(struct decoder *d, struct word name, unsigned bits, unsigned range);
void declare_variable(struct decoder *d, struct variable variable);
struct symbol *find_symbol(struct decoder *d, struct word name, unsigned *index_in_range);
struct value register_value(struct decoder *d, const struct symbol *symbol, unsigned index_in_range);
struct value variable_address(struct decoder *d, struct symbol *symbol, int64_t offset);
row_id input_row(struct decoder *d, enum input_kind kind, uint32_t value);
struct value constant(struct decoder *d, uint64_t bits);
struct value temporary(struct decoder *d);

/* operands.c. A list of choices is words separated by single spaces. */
void split_opcode(struct decoder *d, struct word opcode);
bool take(struct decoder *d, const char *modifier);
unsigned take_flag(struct decoder *d, const char *modifier, enum flag flag);
int take_choice(struct decoder *d, const char *choices); /* the index of the first one present, or -1 */
int need_choice(struct decoder *d, const char *choices);
enum type take_type(struct decoder *d, type_set allowed);
enum type need_type(struct decoder *d, type_set allowed);
bool has_modifier(struct decoder *d, const char *choices); /* these two take nothing */
bool has_type(const struct decoder *d, type_set wanted);
_Noreturn PRINTF_LIKE(2) void reject(const struct decoder *d, const char *format, ...);
void need_sm(const struct decoder *d, unsigned sm);
void start_operand(struct decoder *d);
unsigned operands_left(const struct decoder *d); /* after the first, and if none is a vector */
struct value parse_value(struct decoder *d, enum type type, bool is_destination); /* without the comma before it */
struct value read_source(struct decoder *d, enum type type);
struct value read_destination(struct decoder *d, enum type type);
row_id read_second_destination(struct decoder *d); /* the predicate in `d|p`, or ROW_SINK */
void read_vector(struct decoder *d, enum type type, unsigned count, bool is_destination, struct value *values);
void read_address(struct decoder *d, struct instr *in);

/* decoder.c */
void emit(struct decoder *d, struct instr in);
void emit_jump(struct decoder *d, struct word label);
void add_to_list(struct decoder *d, struct value value, enum type type);
void inline_routine(struct decoder *d, const struct routine *routine, const struct symbol *arguments, unsigned count);
#define RETURN_LABEL ((struct word){"(return)", 8})

/* isa/warpgroup.c: puts a check before every other use of a register of a wgmma. */
void guard_wgmma_registers(struct decoder *d);

/* isa/instructions.c */
void decode_instruction(struct decoder *d);

#endif
