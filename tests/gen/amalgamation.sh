# shellcheck shell=bash disable=SC2154
# kiln.c and kiln.h, built with nothing of the checkout in reach.

strict=(-Wall -Wextra -pedantic -Werror)

amalgamate() {
    ramp "${@:2}" >m.lua
    gen m.lua -o "$1" --amalgamate
}

test_the_amalgamation_builds_in_gcc_for_c_and_cpp_and_its_code_is_under_64_kb() {
    amalgamate out
    gcc -std=c11 "${strict[@]}" -O2 -c out/kiln.c
    gcc -std=c11 "${strict[@]}" -Iout "$root/tests/gen/ramp.c" kiln.o -ldl -o program
    simulate 87 ./program
    g++ -std=c++11 "${strict[@]}" -Iout -x c++ "$root/tests/gen/ramp.c" -x none kiln.o -ldl -o program
    simulate 87 ./program
    local code
    code=$(size -A kiln.o | awk '$1 ~ /^\.text/ { sum += $2 } END { print sum }')
    echo "measured: the runtime has $code bytes of code with gcc -O2"
    [ "$code" -gt 10000 ]
    [ "$code" -lt $((64 * 1024)) ]
}

test_the_amalgamation_builds_in_clang_and_two_share_a_program() {
    amalgamate out 'name = "first"'
    amalgamate other 'name = "second"' 'precisions = "f64"'
    clang++ -std=c++11 "${strict[@]}" -fsyntax-only -x c++ - <<<'#include "out/kiln.h"'
    clang -std=c11 "${strict[@]}" -Iout -include other/kiln.h -DBUNDLE=kiln_first_bundle \
        -DSECOND_BUNDLE=kiln_second_bundle "$root/tests/gen/ramp.c" out/kiln.c other/kiln.c -ldl -o program
    KILN_SIM_PTX=out/kernels:other/kernels simulate 87 ./program >said
    says "sm_87: ramp_f32_general?sm_87: ramp_f64_general?0 wrong" said
}

test_two_plain_bundles_share_a_program() {
    ramp >m.lua
    gen m.lua -o out
    ramp 'name = "second"' 'precisions = "f64"' >m.lua
    gen m.lua -o other
    link_program -include other/kiln_bundle.h -DSECOND_BUNDLE=kiln_second_bundle "$root/tests/gen/ramp.c" \
        other/kiln_bundle.c
    KILN_SIM_PTX=out/kernels:other/kernels simulate 87 ./program >said
    says "sm_87: ramp_f32_general?sm_87: ramp_f64_general?0 wrong" said
}
