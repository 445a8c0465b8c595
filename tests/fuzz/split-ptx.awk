# Writes a kernel of one instruction into the folder `to` for each form of instruction that the given PTX files use.
$1 ~ /^[a-z][a-zA-Z0-9_.:]*;?$/ && /;/ && !seen[$1]++ {
    file = to "/instruction" ++count
    print ".version 8.7\n.target sm_90a\n.address_size 64\n.entry k(.param .u64 p) {" > file
    print ".reg .pred %p<99>; .reg .b16 %rs<999>; .reg .b32 %r<9999>, %f<9999>; .reg .b64 %rd<999>, %fd<999>;" > file
    print $0 "\n}" > file
    close(file)
}
