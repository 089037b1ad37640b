# docs/development.md describes the targets.

VERSION ?= $(shell git describe --tags --dirty 2>/dev/null || echo dev)
COMMIT  ?= $(shell git rev-parse --short=12 HEAD 2>/dev/null || echo unknown)

KUBERNETES := 1.34
TOOLS      := .tools/bin

# Go builds as the user, and only the programs that it runs get root.
SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT  = -exec '$(SUDO) env "PATH=$(PATH):$(CURDIR)/$(TOOLS)" "LBD=$(CURDIR)/bin/lbd" "CI=$(CI)"'

# The race detector needs a C compiler.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: build demo test test-unit test-e2e lint generate bench clean
.DELETE_ON_ERROR:
.NOTPARALLEL:

build:
	CGO_ENABLED=0 go build -trimpath -o bin/lbd \
		-ldflags '-X main.version=$(VERSION) -X main.commit=$(COMMIT)' ./cmd/lbd

demo: build
	bin/lbd demo

test: test-unit test-e2e

# Many tests have deadlines, so packages run one at a time (-p 1). That would
# also compile them one at a time, hence a first pass that runs nothing.
test-unit:
	go test $(RACE) -exec true ./... >/dev/null
	go test $(RACE) $(AS_ROOT) -p 1 -count 1 $(TESTFLAGS) ./...

test-e2e: build $(if $(shell command -v kube-apiserver),,$(TOOLS)/kube-apiserver)
	go -C test test -exec true ./... >/dev/null
	go -C test test $(AS_ROOT) -p 1 -count 1 -timeout 20m $(TESTFLAGS) ./...

# The module in tools/ holds no packages.
lint: $(TOOLS)/golangci-lint
	go vet ./...
	go -C test vet ./...
	$(TOOLS)/golangci-lint run
	cd test && ../$(TOOLS)/golangci-lint run

# Needs clang-19, llvm-19 and libbpf-dev.
generate:
	go generate ./pkg/maps

bench:
	go -C test run $(AS_ROOT) ./bench $(if $(KATRAN),-katran '$(abspath $(KATRAN))')

clean:
	rm -rf bin .tools

$(TOOLS)/golangci-lint: tools/go.mod
	go -C tools build -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

$(TOOLS)/setup-envtest: tools/go.mod
	go -C tools build -o ../$@ sigs.k8s.io/controller-runtime/tools/setup-envtest

ifneq ($(shell command -v micromamba),)
$(TOOLS)/kube-apiserver:
	micromamba create --yes --quiet --prefix '$(CURDIR)/.tools/kubernetes' -c conda-forge kubernetes-server=$(KUBERNETES).3
	mkdir -p $(@D)
	ln -sf ../kubernetes/bin/kube-apiserver $@
else
$(TOOLS)/kube-apiserver: | $(TOOLS)/setup-envtest
	dir=$$($(TOOLS)/setup-envtest use $(KUBERNETES).x --bin-dir '$(CURDIR)/.tools/envtest' --print path) && \
		cp "$$dir/kube-apiserver" $@ && chmod u+w "$$dir"
endif
