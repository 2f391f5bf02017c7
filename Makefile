LINT_VERSION := v2.15.0
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/unbottle
LINT_DIR := $(CACHE)/golangci-lint-$(LINT_VERSION)
PG_VERSIONS := 14 18
# Under root, Postgres runs as another user, who cannot enter root's home.
PG_CACHE := $(if $(filter 0,$(shell id -u)),/var/cache/unbottle,$(CACHE))
CONDA ?= $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
SERVERS := go run ./scripts/servers
VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

.PHONY: help demo build dist test test-quick test-versions chaos bench lint up down deps

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: ## Run the whole round trip on throwaway servers (needs no Java)
	@$(SERVERS) postgres
	go run ./cmd/unbottle demo

build: ## Build bin/unbottle
	go build -o bin/unbottle ./cmd/unbottle

dist: ## Build static binaries for Linux and macOS in dist/
	rm -rf dist
	for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -trimpath -o dist/unbottle-$$platform \
			-ldflags '-s -w -X github.com/unbottle/unbottle/internal/cli.version=$(VERSION)' ./cmd/unbottle || exit; \
	done
	cd dist && $$(command -v sha256sum || echo shasum -a 256) unbottle-* > SHA256SUMS

# Go's test cache sees neither the servers nor the command that tests build.
test: deps ## Run every test with the race detector, on real servers
	go test -race -count=1 -timeout=30m ./...

test-quick: ## Run every test that needs no server
	go test -short -exec "$(CURDIR)/scripts/without-servers" ./...

test-versions: deps $(PG_VERSIONS:%=$(PG_CACHE)/postgres-%/bin/postgres) ## Run the round trips on Postgres 14, 18 and the installed one
	for bin in $(PG_VERSIONS:%="$(PG_CACHE)/postgres-%/bin") "$$PG_BIN"; do \
		PG_BIN="$$bin" go test -count=1 -timeout=30m ./test/roundtrip ./internal/postgres/pgsource ./internal/postgres/verify || exit; \
	done

SEED ?= 0
FAULTS ?= 300
chaos: deps $(PG_CACHE)/postgres-18/bin/postgres ## Run every fault scenario, then FAULTS random faults from SEED (0 picks one)
	PG17_BIN="$(PG_CACHE)/postgres-18/bin" go test ./test/chaos -tags chaos -count=1 -timeout=30m -parallel=4 -skip RandomFaults
	go test ./test/chaos -v -count=1 -timeout=0 -run RandomFaults -long -seed=$(SEED) -faults=$(FAULTS)

bench: deps ## Measure unbottle and its peers on real servers (ARGS=-h lists the options)
	go run ./scripts/bench $(ARGS)

lint: $(LINT_DIR)/golangci-lint ## Run go vet and golangci-lint
	go vet ./...
	"$<" run ./...
	cd examples && "$<" run ./...

up: ## Start Kafka, ZooKeeper and two Postgres servers on loopback
	@$(SERVERS) up

down: ## Stop those servers and delete their data
	@$(SERVERS) down

deps: ## Install what the tests lack: Postgres, Java, Maven and the servers' jars
	@$(SERVERS) deps

$(LINT_DIR)/golangci-lint:
	GOBIN="$(LINT_DIR)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(PG_CACHE)/postgres-%/bin/postgres:
	$(if $(CONDA),,$(error other Postgres versions come from conda-forge: install micromamba, mamba or conda))
	"$(CONDA)" create --yes --prefix "$(PG_CACHE)/postgres-$*" --channel conda-forge postgresql=$*
