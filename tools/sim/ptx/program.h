/* A PTX module's top level: its target, its variables, and where each function starts. */
#ifndef SIM_PROGRAM_H
#define SIM_PROGRAM_H

#include "ptx/kernel.h"
#include "ptx/lexer.h"

struct variable {
    struct word name;
    enum type type;
    enum space space;
    uint32_t alignment, size; /* an .extern array of open length has size zero */
    uint8_t *initial;         /* size bytes, or NULL for zeros */
    uint64_t address;         /* of a global variable; whoever loads the program sets it */
};

/* An initial value that is the address of a variable, to be added once that is known. */
struct relocation {
    size_t holder, target; /* variables */
    uint32_t offset;
};

struct routine {
    struct word name;
    bool is_entry;
    struct lexer signature; /* just after .entry or .func */
};

struct program {
    char *text, *file;
    unsigned version; /* 85 for 8.5 */
    unsigned sm;
    char sm_suffix; /* 'a', 'f' or zero */
    struct variable *variables;
    struct routine *routines;
    struct relocation *relocations;
    size_t variable_count, routine_count, relocation_count;
};

/* Takes over text and file. Whatever the result, program_free releases the program. */
CUresult program_parse(struct program *program, char *text, char *file, struct problem *problem);
void program_free(struct program *program);
const struct routine *program_find(const struct program *program, struct word name);

/* NULL if there is a problem. */
struct kernel *kernel_decode(const struct program *program, const struct routine *entry, unsigned tolerances,
                             struct problem *problem);

/* A declaration after its state space is attributes, as in `.align 8 .b8`, then declarators, as in `args[24]`. */
struct variable read_attributes(struct lexer *lexer, enum space space);
struct variable read_declarator(struct lexer *lexer, struct variable attributes);

#endif
