# shellcheck shell=bash disable=SC2154,SC2016
# Whatever goes wrong, the previous bundle survives and the next run is right.

# Bakes two different bundles into old/ and new/, and starts out/ as the old one, with m.lua asking for the new.
old_and_new() {
    ramp 'targets = 86' 'name = "old"' >old.lua
    ramp >m.lua
    gen old.lua -o old
    gen m.lua -o new
    cp -a old out
}

survives_and_recovers() {
    same_bundle old out
    gen m.lua -o out --cache cache
    same_bundle new out
}

test_killed_at_any_moment_it_leaves_whole_files_and_the_next_run_is_right() {
    old_and_new
    local moment=0 status=137 next file
    while [ $status -eq 137 ]; do
        moment=$((moment + 1)) status=0
        rm -rf out && cp -a old out
        faulty KILL_AT=$moment m.lua -o out || status=$?
        for file in kiln_bundle.c kiln_bundle.h; do
            cmp -s out/$file old/$file || cmp out/$file new/$file
        done
        if cmp -s out/kiln_bundle.c old/kiln_bundle.c; then diff -r old/kernels/sm_86 out/kernels/sm_86; fi
        if ((moment % 2)); then next=(old.lua old); else next=(m.lua new); fi
        gen "${next[0]}" -o out
        find out -type d -empty -delete
        same_bundle "${next[1]}" out
    done
    [ $status -eq 0 ]
    [ $moment -gt 15 ]
}

test_a_disk_that_fills_at_any_write_changes_nothing() {
    old_and_new
    local write=1
    until faulty FULL_AT=$write m.lua -o out 2>errors; do
        says "kiln-gen: cannot write *: No space left on device" errors
        same_bundle old out
        [ -z "$(find out -name '*.tmp')" ]
        rm -rf out/.cache
        write=$((write + 1))
    done
    same_bundle new out
    [ $write -gt 7 ]
}

test_a_limit_on_file_size_changes_nothing() {
    old_and_new
    (ulimit -f 8 && refuses "*cannot write*File too large" gen m.lua -o out)
    survives_and_recovers
}

test_a_mistake_changes_nothing() {
    old_and_new
    bad_edit 's/%line0/%lime0/' "13: ptxas*"
    ramp >m.lua
    survives_and_recovers
}

test_a_missing_ptxas_is_named() {
    old_and_new
    refuses "kiln-gen: --ptxas absent: No such file or directory" gen m.lua -o out --ptxas absent
    refuses "m.lua:1: sm_87 needs ptxas 12.6*found: m.lua failed*Permission denied*" gen m.lua -o out --ptxas m.lua
    mkdir bin
    cp "$build/bin/kiln-gen" bin
    refuses "m.lua:1: sm_87 needs ptxas 12.6*no ptxas at all*nvidia-cuda-nvcc-cu12==12.6.*make setup*" \
        env PATH=/absent CUDA_HOME=/absent bin/kiln-gen --templates "$work/lean" m.lua -o out
    survives_and_recovers
}

test_a_ptxas_that_fails_crashes_or_cuts_its_output_short_is_reported() {
    old_and_new
    stand_in 'echo "out of memory"; exit 3'
    refuses "*: ptxas failed with status 3?out of memory?  while building*" gen m.lua -o out --cache cache --ptxas ptxas
    stand_in 'kill -SEGV $$'
    refuses "*: ptxas crashed (Segmentation fault)*" gen m.lua -o out --cache cache --ptxas ptxas
    stand_in '"$real" "$@" && truncate -s -1 $5'
    refuses "*: ptxas wrote no whole cubin*" gen m.lua -o out --cache cache --ptxas ptxas
    stand_in '"$real" "$@" >/dev/null 2>&1'
    refuses "*: ptxas did not report what*" gen m.lua -o out --cache cache --ptxas ptxas
    survives_and_recovers
}

test_a_ptxas_that_hangs_is_ended() {
    old_and_new
    stand_in 'exec sleep 60'
    trap '' ALRM
    refuses "*: ptxas gave no answer in time*" gen m.lua -o out --cache cache --ptxas ptxas --timeout 1
    survives_and_recovers
}

test_ptxas_does_not_outlive_a_killed_run() {
    old_and_new
    mkfifo alive
    stand_in "exec 3>'$PWD/alive'; kill -KILL \$PPID; exec sleep 60"
    gen m.lua -o out --cache cache --ptxas ptxas &
    timeout 20 cat alive
    rm -r out/.scratch
    survives_and_recovers
}

test_children_and_signal_settings_that_it_inherits_do_no_harm() {
    old_and_new
    (
        trap '' CHLD
        sleep 0.02 &
        exec "$build/bin/kiln-gen" --templates "$work/lean" m.lua -o out
    )
    same_bundle new out
}

test_a_damaged_cache_or_output_is_made_again() {
    old_and_new
    gen m.lua -o out --cache cache
    for damage in 'truncate -s 0' 'truncate -s -1' 'sed -i s/ELF/ELK/'; do
        $damage cache/* out/kiln_bundle.c
        gen m.lua -o out --cache cache >said
        says "*; 1 module assembled, 0 from the cache" said
        same_bundle new out
    done
    for file in out/.stamp out/kernels/sm_87/*.cubin; do
        truncate -s 20 "$file"
        gen m.lua -o out --cache cache
        same_bundle new out
    done
}

test_runs_at_once_take_turns_in_a_folder_and_share_a_cache() {
    old_and_new
    local runs=() arguments run
    for arguments in 'm.lua -o out' 'old.lua -o out' 'm.lua -o out' 'm.lua -o a' 'm.lua -o b'; do
        # shellcheck disable=SC2086
        gen $arguments --cache cache &
        runs+=($!)
    done
    for run in "${runs[@]}"; do wait "$run"; done
    same_bundle new out || same_bundle old out
    same_bundle new a
    same_bundle new b
}
