/* The tool's problems, as `kiln explain` takes them: words become a descriptor, or a sentence. */
#include "cli/problem.h"
#include "devices.h"

enum { MAX_WORDS = 32 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *line = text_of(data, size), *words[MAX_WORDS], *rest = line;
    int count = 0;
    while (rest && count < MAX_WORDS) /* a copy each, so that a read past a word's end is seen */
        words[count++] = strdup(strsep(&rest, " \n"));

    struct problem p = {.operation = words[0], .words = words + 1, .word_count = count - 1};
    if (describe_problem(&p)) {
        kiln_context *ctx;
        REQUIRE(p.output && kiln_open_offline(&ctx, &kiln_default_bundle, served_device(size), 8) == KILN_OK);
        /* The tool sizes the buffers itself, so whatever else is wrong, they are long enough. */
        REQUIRE(kiln_prepare(ctx, &p.desc.head, NULL) != KILN_BUFFER_TOO_SMALL);
        kiln_close(ctx);
    } else {
        REQUIRE(*p.message);
    }
    while (count > 0)
        free(words[--count]);
    free(line);
    return 0;
}
