# The example hosts. CONFIG is the server's settings as JSON: make quickjs CONFIG='{"port": 8888}'

CONFIG ?= {}
export CONFIG

EXAMPLE_CFLAGS := -O2 -g -Wall -Wextra -Wno-unused-parameter
GANYMEDE_FLAGS = $(shell $(BIN)/ganymede abi --cflags --libs)
KERNEL_CORE := $(addprefix examples/javascript/,inspect.js language.js kernel.js)
QUICKJS := build/quickjs-env
QUICKJS_LIBRARY := $(QUICKJS)/lib/quickjs/libquickjs.a
QUICKJS_PACKAGE := quickjs=2025.09.13
WEBVIEW_RESOURCES := $(KERNEL_CORE) $(addprefix examples/webview/,page.html page.js worker.js)

.PHONY: quickjs webview

quickjs webview: %: build/%/app
	@$< "$$CONFIG"

build/quickjs/app: $(wildcard examples/quickjs/*.[ch]) build/quickjs/script.inc $(QUICKJS_LIBRARY) | setup
	$(CC) $(EXAMPLE_CFLAGS) -o $@ $(filter %.c,$^) -I$(@D) -isystem $(QUICKJS)/include/quickjs \
		$(QUICKJS_LIBRARY) -lm $(GANYMEDE_FLAGS)

build/quickjs/script.inc: $(KERNEL_CORE) examples/quickjs/boot.js
	mkdir -p $(@D)
	cat $^ | od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g' > $@

$(QUICKJS_LIBRARY):
	micromamba create --yes --quiet --prefix $(abspath $(QUICKJS)) --override-channels -c conda-forge $(QUICKJS_PACKAGE)

build/webview/app: $(wildcard examples/webview/*.[ch]) $(WEBVIEW_RESOURCES) | setup
	mkdir -p $(@D)/resources
	cp $(WEBVIEW_RESOURCES) $(@D)/resources
	$(CC) $(EXAMPLE_CFLAGS) -o $@ $(filter %.c,$^) \
		$$(pkg-config --cflags --libs webkit2gtk-4.1 json-glib-1.0) $(GANYMEDE_FLAGS)
