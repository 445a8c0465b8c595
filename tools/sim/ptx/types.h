/* PTX's data types. */
#ifndef SIM_TYPES_H
#define SIM_TYPES_H

#include "base.h"

enum type_kind { KIND_BITS, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT };

/* Name, spelling, kind, bits, the type of one element, and for float elements their exponent and fraction bits. */
#define PTX_TYPES(X)                           \
    X(PRED, "pred", BITS, 1, PRED, 0, 0)       \
    X(B8, "b8", BITS, 8, B8, 0, 0)             \
    X(B16, "b16", BITS, 16, B16, 0, 0)         \
    X(B32, "b32", BITS, 32, B32, 0, 0)         \
    X(B64, "b64", BITS, 64, B64, 0, 0)         \
    X(U2, "u2", UNSIGNED, 2, U2, 0, 0)         \
    X(U4, "u4", UNSIGNED, 4, U4, 0, 0)         \
    X(U8, "u8", UNSIGNED, 8, U8, 0, 0)         \
    X(U16, "u16", UNSIGNED, 16, U16, 0, 0)     \
    X(U32, "u32", UNSIGNED, 32, U32, 0, 0)     \
    X(U64, "u64", UNSIGNED, 64, U64, 0, 0)     \
    X(U16X2, "u16x2", UNSIGNED, 32, U16, 0, 0) \
    X(S2, "s2", SIGNED, 2, S2, 0, 0)           \
    X(S4, "s4", SIGNED, 4, S4, 0, 0)           \
    X(S8, "s8", SIGNED, 8, S8, 0, 0)           \
    X(S16, "s16", SIGNED, 16, S16, 0, 0)       \
    X(S32, "s32", SIGNED, 32, S32, 0, 0)       \
    X(S64, "s64", SIGNED, 64, S64, 0, 0)       \
    X(S16X2, "s16x2", SIGNED, 32, S16, 0, 0)   \
    X(E4M3, "e4m3", FLOAT, 8, E4M3, 4, 3)      \
    X(E5M2, "e5m2", FLOAT, 8, E5M2, 5, 2)      \
    X(F16, "f16", FLOAT, 16, F16, 5, 10)       \
    X(BF16, "bf16", FLOAT, 16, BF16, 8, 7)     \
    X(TF32, "tf32", FLOAT, 32, TF32, 8, 10)    \
    X(F32, "f32", FLOAT, 32, F32, 8, 23)       \
    X(F64, "f64", FLOAT, 64, F64, 11, 52)      \
    X(E4M3X2, "e4m3x2", FLOAT, 16, E4M3, 0, 0) \
    X(E5M2X2, "e5m2x2", FLOAT, 16, E5M2, 0, 0) \
    X(F16X2, "f16x2", FLOAT, 32, F16, 0, 0)    \
    X(BF16X2, "bf16x2", FLOAT, 32, BF16, 0, 0) \
    X(F32X2, "f32x2", FLOAT, 64, F32, 0, 0)

enum __attribute__((packed)) type {
    NO_TYPE,
#define ENUMERATOR(name, ...) name,
    PTX_TYPES(ENUMERATOR)
#undef ENUMERATOR
        TYPE_COUNT
};

static const struct type_info {
    const char *name;
    enum type_kind kind;
    unsigned bits;
    enum type element;
    unsigned exponent_bits, fraction_bits;
} types[TYPE_COUNT] = {
#define ROW(name, spelling, kind, ...) [name] = {spelling, KIND_##kind, __VA_ARGS__},
    PTX_TYPES(ROW)
#undef ROW
};

typedef uint64_t type_set;
#define T(type) (UINT64_C(1) << (type))
#define BIT_TYPES (T(B16) | T(B32) | T(B64))
#define SIGNED_TYPES (T(S16) | T(S32) | T(S64))
#define INTEGER_TYPES (T(U16) | T(U32) | T(U64) | SIGNED_TYPES)
#define HALF_TYPES (T(F16) | T(F16X2) | T(BF16) | T(BF16X2))
#define FLOAT_TYPES (HALF_TYPES | T(F32) | T(F64))
#define PLAIN_TYPES (BIT_TYPES | INTEGER_TYPES | T(F32) | T(F64))
#define MEMORY_TYPES (PLAIN_TYPES | T(B8) | T(U8) | T(S8))
#define ALL_TYPES UINT64_MAX

static inline bool is_float(enum type type)
{
    return types[type].kind == KIND_FLOAT;
}

static inline bool is_signed(enum type type)
{
    return types[type].kind == KIND_SIGNED;
}

static inline bool is_pair(enum type type)
{
    return types[type].element != type;
}

/* The low bits of a register as an integer of the type, widened to 64 bits. */
static inline uint64_t extend(uint64_t value, enum type type)
{
    return is_signed(type) ? (uint64_t)sign_extend(value, types[type].bits) : value & low_bits(types[type].bits);
}

#endif
