# shellcheck shell=bash disable=SC2154
# What a run prints and writes, and what it reuses.

test_the_summary_tells_what_each_target_holds_and_needs() {
    ramp 'targets = { 87, 120 }' 'activations = { "relu", "silu" }' >m.lua
    gen m.lua -o out --cache cache >said 2>errors
    local old new
    old=$(wc -c <out/kernels/sm_87/ramp_f32_general.cubin) new=$(wc -c <out/kernels/sm_120/ramp_f32_general.cubin)
    tr -s ' ' <said >table
    says " target cells kernels bytes ptxas oldest driver
 sm_87 2 1 $old 12.6.* CUDA 12.0
 sm_120 2 1 $new 13.0.* CUDA 13.0
out/kiln_bundle.c: 4 cells, 2 kernels, $((old + new)) bytes; 2 modules assembled, 0 from the cache" table
    says "" errors
}

test_progress_shows_on_a_terminal_unless_it_is_quiet() {
    ramp 'precisions = { "f32", "f16" }' >m.lua
    export GEN=$build/bin/kiln-gen LEAN=$work/lean
    # shellcheck disable=SC2016
    local command='"$GEN" --templates "$LEAN" m.lua -j 1'
    script -qec "$command -o out" /dev/null >said
    says "*##########          ] 1/2 sm_87 ramp_f32_general*2/2*2 cells*" said
    script -qec "$command -o hushed --quiet" /dev/null >said
    says "" said
}

test_only_what_changed_is_assembled_or_written() {
    edited ''
    gen m.lua -o out --cache cache
    touch -d @1000 out/kiln_bundle.[ch]
    gen m.lua -o out --cache cache >said
    says "out/kiln_bundle.c is up to date" said
    edited '1s/$/ A comment./'
    gen m.lua -o out --cache cache >said
    says "*; 0 modules assembled, 1 from the cache" said
    [ "$(stat -c %Y out/kiln_bundle.c)" = 1000 ]
    edited '' 'precisions = { "f32", "f16" }'
    gen m.lua -o out --cache cache >said
    says "*; 1 module assembled, 1 from the cache" said
    edited 's/ge.u32/gt.u32/'
    gen m.lua -o out --cache cache >said
    says "*; 1 module assembled, 0 from the cache" said
    gen m.lua -o out --cache cache --ptxas "$build/libexec/kiln/toolchain/13/ptxas" >said 2>errors
    says "*; 1 module assembled, 0 from the cache" said
    says "note: sm_87 uses ptxas 13.0.*it needs a driver for CUDA 13 or later" errors
    [ "$(stat -c %Y out/kiln_bundle.h)" = 1000 ]
}

test_files_of_an_earlier_bundle_go_and_the_users_own_stay() {
    ramp 'targets = { 87, 90 }' >m.lua
    gen m.lua -o out --amalgamate
    echo mine | tee out/kernels/sm_87/mine.ptx >out/mine.c
    ramp >m.lua
    gen m.lua -o out
    rm out/kernels/sm_87/mine.ptx out/mine.c
    gen m.lua -o expected
    same_bundle expected out
}

test_a_check_needs_no_ptxas_and_writes_only_the_header() {
    ramp >m.lua
    gen m.lua --check --ptxas absent >said
    says "m.lua would bake 1 kernel" said
    gen m.lua --check -o checked
    gen m.lua -o out
    cmp checked/* out/kiln_bundle.h
    edited 's/threads =/thread =/'
    refuses "own/ramp.lua:23: unknown variant key*" gen m.lua --check
}

test_the_lock_file_changes_with_the_ptx_of_a_variant() {
    edited '' 'operations = { "ramp", { "activation", variants = {} } }'
    gen m.lua -o out --lock before
    sed -i 's/ge.u32/gt.u32/' own/ramp.lua
    gen m.lua -o out --lock after
    comm -13 <(sort before) <(sort after) >changed
    says "???????????????? ramp general" changed
}

test_equal_hashes_are_refused() {
    ramp 'activations = { "relu", "silu" }' >m.lua
    refuses "*ramp.lua:19: the cells 'ramp.. silu f32 sm_87' and 'ramp.. relu f32 sm_87' have the same hash*" \
        faulty COLLIDE=ramp.. m.lua -o out
    refuses "*activations.lua:*: 'hardswish' and 'hardsigmoid' have the same hash*" faulty COLLIDE=hards m.lua -o out
}

test_two_runs_in_oddly_named_folders_give_identical_bytes() {
    local odd="it's a \"name\", \$(touch ran) \`touch ran\`; %s é"
    mkdir -p plain "$odd/bin" "$odd/share/kiln" "$odd/libexec/kiln"
    cp "$build/bin/kiln-gen" "$odd/bin"
    cp -rL "$work/lean" "$odd/share/kiln/templates"
    ln -s "$build/libexec/kiln/toolchain" "$odd/libexec/kiln"
    for folder in plain "$odd"; do
        cp -rL kernels "$folder"
        ramp 'targets = { 87, 120 }' 'activations = { "gelu", "relu" }' 'operations = { "ramp", "activation" }' \
            >"$folder/m.lua"
    done
    (cd plain && full_gen --templates "$work/lean" m.lua -o out --amalgamate -j 1)
    TZ=Asia/Tokyo "$odd/bin/kiln-gen" "$PWD/$odd/m.lua" -o "$odd/out" --amalgamate -j 4
    diff -r plain/out "$odd/out"
    [ -z "$(find . -name ran)" ]
}

# usage COUNT: prints the time and memory for a matrix of so many operations, each with 11 activations in 4 precisions.
usage() {
    edited "s/^kiln.operation/for copy = 1, $1 do &/; s/name = \"ramp\"/&, class = tostring(copy)/
        \$s/\$/ end/" 'precisions = nil' 'activations = nil'
    faulty USAGE=1 m.lua -o "out$1" --quiet --ptxas ptxas
}

test_time_and_memory_grow_in_step_with_the_matrix() {
    ramp >m.lua
    gen m.lua -o out
    local report='Function properties for \1\n0 bytes stack frame, 0 bytes spill stores\nUsed 8 registers'
    stand_in "cp '$PWD/out/kernels/sm_87/ramp_f32_general.cubin' \$5
        sed -n 's/.*entry \(.*\)(.*/$report/p' \$6"
    local small large
    read -ra small <<<"$(usage 5)"
    read -ra large <<<"$(usage 50)"
    echo "${small[*]}, then ${large[*]}"
    [ "${large[0]}" -le $((20 * small[0])) ]
    [ "${large[1]}" -le $((10 * small[1])) ]
}
