# CONTRIBUTING.md describes the targets.

ifeq ($(shell command -v go),)
$(error go is not on PATH. Install Go 1.26, and run make without sudo: the targets use sudo where they need it)
endif

VERSION ?= $(shell systemd/package/version)
COMMIT  ?= $(shell git rev-parse --short=12 HEAD 2>/dev/null || echo unknown)
ARCHES  ?= amd64 arm64
FORMATS ?= deb rpm tar.gz oci.tar
DIST    ?= dist

KUBERNETES    := 1.34
GOLANGCI_LINT := $(shell sed -n 's|.*/golangci-lint/v2 v\([0-9.]*\).*|\1|p' tools/go.mod)
TOOLS         := .tools/bin
VM            := .tools/vm

# Gateway API's CRDs, and the backend of its conformance suite.
GATEWAY_API := .tools/gateway-api $(TOOLS)/echo-basic

# The tests install it on a throwaway overlay only, since it restarts services after each use of apt.
NEEDRESTART := $(if $(shell command -v apt-get),.tools/needrestart.deb)

# The tests upgrade from this commit, which is the first release.
RELEASE      := c1c0ccbf061e9acd98e789b88cc464de2baa60a5
RELEASED_LBD := $(TOOLS)/lbd-c1c0ccb

# Go builds as the user, and only the programs that it runs get root.
SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT := -exec '"$(CURDIR)/tools/as-root"'

# Go runs `git status`, which under `sudo make` would otherwise give the clone's index to root.
export GIT_OPTIONAL_LOCKS := 0

# The race detector needs a C compiler.
CGO  := $(shell go env CGO_ENABLED)
RACE ?= $(if $(filter 1,$(CGO)),-race)

# Everything but the race detector compiles as the release does, so that each
# dependency is compiled once and not once for each target.
export CGO_ENABLED := 0
export GOFLAGS     := $(strip $(shell go env GOFLAGS) -trimpath)

# Many tests have deadlines, so few packages run at a time (-p), and nothing is
# compiled meanwhile: hence COMPILE first. Vetting is lint's job.
COMPILE = list -test -deps -export
TEST    = test $(AS_ROOT) -vet off -count 1 -timeout 25m

# A kubectl on PATH is common, and seldom of the right version.
APISERVER := $(if $(shell command -v kube-apiserver),,$(TOOLS)/kube-apiserver)
KUBECTL   := $(TOOLS)/kubectl
# setup-envtest lacks these three. Without micromamba, the tests that need them take them from PATH or skip.
LEADERS   := $(if $(shell command -v micromamba),$(TOOLS)/kube-controller-manager $(TOOLS)/kube-scheduler)
KUBELET   := $(if $(shell command -v micromamba),$(TOOLS)/kubelet)
# Debian's are too old for test/interop, which without micromamba takes them from PATH or skips.
PROXIES   := $(if $(shell command -v micromamba),$(TOOLS)/nginx $(TOOLS)/caddy)

.PHONY: build package demo test test-unit test-programs test-e2e test-dir test-conformance test-vm test-labs soak fuzz vm-programs lint generate bench bench-l4 bench-l7 bench-ingress bench-gateway bench-roll bench-sync bench-state bench-nat bench-udp nat-peers l7-peers e2e-programs cluster-programs firewall-programs password-programs grpc-java clean
.DELETE_ON_ERROR:
.NOTPARALLEL:

build:
	go build -o bin/lbd -ldflags '-X main.version=$(VERSION) -X main.commit=$(COMMIT)' ./cmd/lbd

package: $(TOOLS)/nfpm
	PATH="$(CURDIR)/$(TOOLS):$$PATH" FORMATS='$(FORMATS)' systemd/package/build '$(DIST)' '$(VERSION)' '$(COMMIT)' $(ARCHES)

# conda-forge has no nfpm. Unoptimised, it compiles sooner.
$(TOOLS)/nfpm: tools/nfpm/go.mod
	go -C tools/nfpm build -o ../../$@ -gcflags 'github.com/...=-N -l -dwarf=false' -ldflags '-s -w' \
		github.com/goreleaser/nfpm/v2/cmd/nfpm
	touch $@

demo: build
	bin/lbd demo

test: test-unit test-e2e

# The slowest package goes first.
test-unit: export CGO_ENABLED := $(if $(RACE),1,0)
test-unit: firewall-programs password-programs grpc-java
	go $(COMPILE) $(RACE) ./... >/dev/null
	go $(TEST) -p 2 $(RACE) $(TESTFLAGS) ./pkg/l7 ./...

test-programs: firewall-programs password-programs grpc-java l7-peers nat-peers e2e-programs cluster-programs $(TOOLS)/nfpm $(KUBELET) $(PROXIES) $(KUBECTL) $(RELEASED_LBD) $(NEEDRESTART)

cluster-programs: $(APISERVER) $(LEADERS) $(GATEWAY_API)

.tools/needrestart.deb: | e2e-programs
	mkdir -p $(@D)
	cd $(@D) && { apt-get download -qq needrestart || { $(SUDO) apt-get update -qq && apt-get download -qq needrestart; }; }
	mv $(@D)/needrestart_*.deb $@

$(RELEASED_LBD):
	git cat-file -e '$(RELEASE)^{commit}' || \
		{ echo 'the upgrade tests build commit $(RELEASE), which this copy lacks; use a full clone, or run "git fetch --unshallow"' >&2; exit 1; }
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $(RELEASE) | tar -x -C "$$source" && \
		go -C "$$source" build -buildvcs=false -o '$(CURDIR)/$@' -ldflags '-X main.commit=$(RELEASE)' ./cmd/lbd

.tools/gateway-api: go.mod
	go mod download sigs.k8s.io/gateway-api
	rm -rf $@
	mkdir -p $(@D)
	cp -R --no-preserve=mode "$$(go list -m -f '{{.Dir}}' sigs.k8s.io/gateway-api)/config/crd" $@

$(TOOLS)/echo-basic: test/go.mod
	go -C test build -o ../$@ sigs.k8s.io/gateway-api/conformance/echo-basic
	touch $@

# The packages in e2e/ all start at once, and take turns through test/internal/rig/schedule.go.
# The one that is slowest to link goes first, so that no test runs beside the linker.
test-e2e: build test-programs
	go -C test $(COMPILE) ./... >/dev/null
	go -C test $(TEST) -p 32 -parallel 4 $(TESTFLAGS) ./e2e/apiserver ./e2e/...; status=$$?; \
		go -C test $(TEST) -p 1 -parallel 4 $(TESTFLAGS) $$(go -C test list ./... | grep -v -e /test/e2e/ -e /test/conformance) && exit $$status

# DIR is a package of either module, such as pkg/maps or test/e2e/doctor.
test-dir: build
	go -C '$(or $(DIR),$(error name a package, as in DIR=pkg/maps))' $(TEST) -parallel 4 $(TESTFLAGS) .

# UPDATE=1 replaces the report in docs/. ONLY='A|B' runs only the tests whose names match.
test-conformance: build cluster-programs
	go -C test $(TEST) -parallel 16 ./conformance $(if $(ONLY),-run 'TestConformance/($(ONLY))') $(if $(UPDATE),-update) $(TESTFLAGS)

# SEED=0 draws one. Each wait has a limit of its own, so LENGTH may be hours.
SEED   ?= 0
LENGTH ?= 10m
soak: build test-programs
	go -C test $(TEST) -p 1 -parallel 2 -v -run '^TestFaults' $(TESTFLAGS) ./e2e/faults ./e2e/ingress
	go -C test $(TEST) -timeout 0 -v $(TESTFLAGS) ./e2e/soak -soak.seed '$(SEED)' -soak.length '$(LENGTH)'

# Go fuzzes one test at a time. By default it would spend up to a minute on shortening each input that reaches new code.
fuzz: LENGTH = 1m
fuzz:
	grep -rHo --include '*_test.go' '^func Fuzz[A-Za-z0-9]*' internal pkg | sed 's|/[^/]*:func | |' | grep -E '$(or $(ONLY),.)' | sort | \
		while read -r package name; do \
			go test $(AS_ROOT) -vet off -run '^$$' -fuzz "^$$name$$" -fuzztime '$(LENGTH)' -fuzzminimizetime 100x $(TESTFLAGS) "./$$package" || exit; \
		done

# The guests see $(VM)/shared as /vagrant.
test-vm: test-labs $(VM)/root.ext4
	rm -rf $(VM)/shared
	$(MAKE) package ARCHES=amd64 FORMATS=deb VERSION=1.0.0 DIST=$(VM)/shared/dist
	$(MAKE) package ARCHES=amd64 FORMATS=deb VERSION=1.0.1 DIST=$(VM)/shared/next
	go test -c -vet off -o $(VM)/shared/ ./pkg/maps ./pkg/l4
	go -C test $(TEST) -tags vm -parallel 2 -timeout 1h ./vm $(TESTFLAGS)

$(VM)/root.ext4: test/vm/build-image | vm-programs
	mkdir -p $(@D)
	tools/as-root test/vm/build-image $(@D)

# libvirt's built-in test driver needs no daemon.
test-labs: vm-programs
	shellcheck test/vm/build-image vagrant/check vagrant/rolling-restart vagrant/provision/*
	VAGRANT_CWD=vagrant VAGRANT_HOME='$(CURDIR)/.tools/vagrant' VAGRANT_DOTFILE_PATH='$(CURDIR)/.tools/vagrant/lab' \
		VAGRANT_CHECKPOINT_DISABLE=1 VAGRANT_DEFAULT_PROVIDER=libvirt LIBVIRT_DEFAULT_URI=test:///default vagrant validate

vm-programs:
	tools/apt-install qemu-system-x86 mmdebstrap e2fsprogs openssh-client shellcheck vagrant vagrant-libvirt

# The module in tools/ holds no packages. The linter's cache names files by their full paths,
# so a cache that clones share would send it to another clone's files for their nolint comments.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
lint: $(TOOLS)/golangci-lint
	go vet ./...
	go -C test vet -tags vm ./...
	$(TOOLS)/golangci-lint run
	cd test && ../$(TOOLS)/golangci-lint run --build-tags vm

# Needs clang-19, llvm-19 and libbpf-dev.
generate:
	go generate ./pkg/maps

bench: bench-l4 bench-nat bench-udp bench-state bench-l7 bench-ingress bench-gateway bench-roll bench-sync

bench-l4:
	go -C test run $(AS_ROOT) ./bench/l4 $(if $(KATRAN),-katran '$(abspath $(KATRAN))') $(BENCHFLAGS)

# Debian keeps haproxy and nghttpd in /usr/sbin.
bench-l7: build l7-peers $(if $(shell command -v micromamba),$(TOOLS)/nginx $(TOOLS)/traefik $(TOOLS)/caddy)
	PATH="$(CURDIR)/$(TOOLS):$$PATH:/usr/sbin" go -C test run ./bench/l7 $(BENCHFLAGS)

bench-ingress: build l7-peers $(APISERVER) $(TOOLS)/nginx
	go -C test run $(AS_ROOT) ./bench/ingress $(BENCHFLAGS)

bench-gateway: build $(APISERVER) $(GATEWAY_API) $(TOOLS)/traefik
	go -C test run $(AS_ROOT) ./bench/gateway $(BENCHFLAGS)

bench-roll: build l7-peers $(APISERVER)
	go -C test run $(AS_ROOT) ./bench/roll $(BENCHFLAGS)

bench-nat: build nat-peers
	go -C test run $(AS_ROOT) ./bench/nat $(BENCHFLAGS)

bench-udp: build
	go -C test run $(AS_ROOT) ./bench/udp $(BENCHFLAGS)

bench-state: build nat-peers
	go -C test run $(AS_ROOT) ./bench/state $(BENCHFLAGS)

bench-sync:
	go -C test run $(AS_ROOT) ./bench/sync $(BENCHFLAGS)

nat-peers:
	tools/apt-install haproxy nftables

l7-peers:
	tools/apt-install haproxy nghttp2-client nghttp2-server

firewall-programs:
	tools/apt-install nftables iptables ipset iproute2

password-programs:
	tools/apt-install apache2-utils openssl

grpc-java:
	tools/apt-install libgrpc-java libguava-java libnetty-java libperfmark-java $(if $(shell command -v javac),,default-jdk-headless)

# Debian's containerd would displace the one that comes with Docker's own packages.
e2e-programs:
	tools/apt-install prometheus keepalived bird2 frr curl dnsmasq-base dumb-init openssl iproute2 procps tshark \
		gunicorn python3 nodejs node-ws \
		rpm $(if $(shell command -v containerd),,containerd runc) \
		bash-completion fish git man-db shellcheck systemd zsh \
		binutils gettext-base libintl-perl libmodule-find-perl libproc-processtable-perl libsort-naturally-perl libterm-readkey-perl xz-utils

clean:
	rm -rf bin dist .tools

ifneq ($(shell command -v micromamba),)
# $(call from-conda,PACKAGE,VERSION[,FOLDER]) installs a package, and links the target to its program.
define from-conda
	micromamba create --yes --quiet --prefix '$(CURDIR)/.tools/$(1)' -c conda-forge $(1)=$(2)
	mkdir -p $(@D)
	ln -sf ../$(1)/$(or $(3),bin)/$(@F) $@
	touch $@
endef

$(TOOLS)/golangci-lint: tools/go.mod
	$(call from-conda,golangci-lint,$(GOLANGCI_LINT))

# One package has all four, and a kube-apiserver on PATH is not to be hidden by it.
.tools/kubernetes-server/bin/kube-apiserver:
	micromamba create --yes --quiet --prefix '$(CURDIR)/.tools/kubernetes-server' -c conda-forge kubernetes-server=$(KUBERNETES).3

$(TOOLS)/kube-apiserver $(LEADERS) $(KUBELET): | .tools/kubernetes-server/bin/kube-apiserver
	mkdir -p $(@D)
	ln -sf ../kubernetes-server/bin/$(@F) $@

$(TOOLS)/kubectl:
	$(call from-conda,kubernetes-client,$(KUBERNETES).3)

$(TOOLS)/traefik:
	$(call from-conda,traefik,3.7.1)

$(TOOLS)/caddy:
	$(call from-conda,caddy,2.11.2)

# The package's bin/nginx is a script that does not work through a link.
$(TOOLS)/nginx:
	$(call from-conda,nginx,1.31.1,sbin)
else
$(TOOLS)/golangci-lint: tools/go.mod
	go -C tools build -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

$(TOOLS)/setup-envtest: tools/go.mod
	go -C tools build -o ../$@ sigs.k8s.io/controller-runtime/tools/setup-envtest

$(TOOLS)/kube-apiserver $(TOOLS)/kubectl: | $(TOOLS)/setup-envtest
	dir=$$($(TOOLS)/setup-envtest use $(KUBERNETES).x --bin-dir '$(CURDIR)/.tools/envtest' --print path) && \
		cp "$$dir/$(@F)" $@ && chmod u+w "$$dir"
endif
