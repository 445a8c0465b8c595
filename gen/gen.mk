# The generator. Its Lua driver and the bundle format header are embedded, so the program stands alone.
KILN_GEN := $(BUILD)/bin/kiln-gen
GEN_OBJECTS := $(call objects_of,$(wildcard gen/*.c))
GEN_EMBEDDED := $(sort $(wildcard gen/lua/*.lua)) runtime/src/bundle_format.h
GEN_FLAGS = -D_GNU_SOURCE -Iruntime/include $(shell pkg-config --cflags lua5.4 libxxhash)

$(GEN_OBJECTS): OBJECT_FLAGS = $(GEN_FLAGS)
$(KILN_GEN): $(GEN_OBJECTS) $(BUILD)/obj/gen/embedded.o
	$(LINK) $(shell pkg-config --libs lua5.4 libxxhash)

# Names and contents in turn, each ended by a NUL, and one more NUL after the last.
$(BUILD)/obj/gen/embedded.o: $(GEN_EMBEDDED) gen/gen.mk
	@mkdir -p $(@D)
	@{ printf '.section .note.GNU-stack,"",%%progbits\n.section .rodata\n.globl embedded_files\nembedded_files:\n'; \
	   printf '.asciz "%s"\n.incbin "%s"\n.byte 0\n' $(foreach file,$(GEN_EMBEDDED),$(file) $(file)); \
	   echo '.byte 0'; } | $(CC) -x assembler -c -o $@ -

# Refreshes the runtime's view of the argument blocks without baking anything.
.PHONY: args
args: $(KILN_GEN)
	$(KILN_GEN) --templates templates --args-header generated/kiln_args.h
