# For scripts/fuzz. Meson takes one C compiler for a whole build, and libFuzzer needs clang, so this
# compiles only the code that reads input, and takes the rest from the ordinary build's archive.
folders := base config topology topology/files policy transport transport/bootstrap \
    transport/link transport/link/tcp transport/group transport/path transport/path/net transport/exec \
    transport/exec/cpu transport/progress transport/enqueue transport/monitor transport/survey \
    tools/topo-show tests/fuzz
sources := $(filter-out tools/topo-show/main.c tests/fuzz/damage.c,$(wildcard $(folders:=/*.c))) \
    transport/probe/cache.c
objects := $(sources:%.c=$(BUILD)/fuzz/objects/%.o)
packages := yaml-0.1 hwloc expat jansson libsodium
sanitize := -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
flags := -std=c11 -O1 -gline-tables-only -D_GNU_SOURCE -DBW_VERSION='"fuzz"' -I. -Iinclude -I$(BUILD) \
    $(shell pkg-config --cflags $(packages))

$(BUILD)/fuzz/fuzzer: $(objects) $(BUILD)/libbyway-core.a
	clang $(sanitize) -fuse-ld=lld -Wl,--wrap=sendmsg $^ $(shell pkg-config --libs $(packages)) -lm -o $@

$(BUILD)/fuzz/objects/%.o: %.c tests/fuzz/Makefile
	@mkdir -p $(@D)
	clang $(sanitize) $(flags) -MMD -MP -c $< -o $@

-include $(objects:.o=.d)
