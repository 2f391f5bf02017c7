LINT_VERSION := v2.15.0
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/unbottle
LINT_DIR := $(CACHE)/golangci-lint-$(LINT_VERSION)
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
APIDIFF := $(CACHE)/apidiff-$(APIDIFF_VERSION)/apidiff
PG_VERSIONS := 14 18
# Under root, Postgres runs as another user, who cannot enter root's home.
PG_CACHE := $(if $(filter 0,$(shell id -u)),/var/cache/unbottle,$(CACHE))
CONDA ?= $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
SERVERS := go run ./scripts/servers
VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

.PHONY: help demo build dist test test-django test-ecosystem test-quick test-versions test-brokers test-upgrade record-release chaos histories bench lint lint-python api-check api-baseline up down deps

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
test: deps ## Run the tests with the race detector, on real servers
	go test -race -count=1 -timeout=30m ./...

test-django: deps ## Move a Wagtail site to an empty database, through its migrations and kills at moments from SEED
	go test ./test/django -tags django -count=1 -timeout=30m -seed=$(SEED)

test-ecosystem: deps ## Read the topics with Flink, Kafka Connect and a schema registry, which Maven fetches once
	go test ./test/ecosystem -tags ecosystem -count=1 -timeout=30m

test-quick: ## Run every test that needs no server
	go test -short -exec "$(CURDIR)/scripts/without-servers" ./...

test-versions: deps $(PG_VERSIONS:%=$(PG_CACHE)/postgres-%/bin/postgres) ## Run the round trips on Postgres 14, 18 and the installed one
	for bin in $(PG_VERSIONS:%="$(PG_CACHE)/postgres-%/bin") "$$PG_BIN"; do \
		PG_BIN="$$bin" go test -count=1 -timeout=30m ./test/roundtrip ./test/histories ./internal/postgres/pgsource ./internal/postgres/verify || exit; \
	done

test-brokers: deps ## Run on old Kafka, in ZooKeeper mode, and under a topic policy and quotas
	go test ./test/brokers -tags brokers -count=1 -timeout=30m

RELEASE ?= 213c1a7
test-upgrade: deps ## Upgrade a running RELEASE, built from the repository's history
	go test ./test/compat -tags upgrade -count=1 -run '^TestUpgrade' -release=$(RELEASE)

record-release: deps ## Keep what RELEASE stores in test/compat/testdata
	go test ./test/compat -tags upgrade -count=1 -run '^TestRecord$$' -release=$(RELEASE)

SEED ?= 0
FAULTS ?= 300
HISTORIES ?= 2000
MODE ?= both
# The scenarios of kills, rivals and outages, which also run with DDL.
DDL_SCENARIOS := Kill|Rivals|Deposed|Frozen|KafkaAway|BackPressure|CutKafka|FastShutdown
chaos: deps $(PG_CACHE)/postgres-18/bin/postgres ## Run the fault scenarios, FAULTS random faults and HISTORIES histories from SEED (0 picks one), without and with DDL
	PG17_BIN="$(PG_CACHE)/postgres-18/bin" go test ./test/chaos -tags chaos -count=1 -timeout=30m -parallel=4 -skip RandomFaults
	go test ./test/chaos -v -count=1 -timeout=0 -run RandomFaults -long -seed=$(SEED) -faults=$(FAULTS)
	go test ./test/chaos -tags chaos -count=1 -timeout=30m -parallel=4 -ddl -run '$(DDL_SCENARIOS)'
	go test ./test/chaos -v -count=1 -timeout=0 -run RandomFaults -long -seed=$(SEED) -faults=$(FAULTS) -ddl
	$(MAKE) histories

histories: deps ## Run HISTORIES random histories of migrations and writes from SEED (0 picks one), in MODE rows, ddl or both
	go test ./test/histories -v -count=1 -timeout=0 -run TestHistories -seed=$(SEED) -histories=$(HISTORIES) -mode=$(MODE)

bench: deps ## Measure unbottle and its peers on real servers (ARGS=-h lists the options)
	go run ./scripts/bench $(ARGS)

lint: $(LINT_DIR)/golangci-lint api-check lint-python ## Run go vet, golangci-lint, api-check and lint-python
	go vet ./...
	"$<" run ./...
	cd examples && "$<" run ./...

lint-python: ## Run ruff and mypy on the Python example and the Django project of the tests
	python="$$($(SERVERS) python)" && for dir in examples/bank test/django/project; do \
		(cd $$dir && "$$python" -m ruff check --no-cache && "$$python" -m ruff format --no-cache --diff && "$$python" -m mypy .) || exit; \
	done

api-check: $(APIDIFF) ## Fail on an incompatible change to the released Go API
	scripts/api/run "$<" check

api-baseline: api-check ## Record the Go API as released
	scripts/api/run "$(APIDIFF)" renew

up: ## Start Kafka, ZooKeeper and two Postgres servers on loopback
	@$(SERVERS) up

down: ## Stop those servers and delete their data
	@$(SERVERS) down

deps: ## Install what the tests lack: Postgres, Java, Maven, Python, locales, jars and Wagtail
	@$(SERVERS) deps

$(LINT_DIR)/golangci-lint:
	GOBIN="$(LINT_DIR)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(APIDIFF):
	GOBIN="$(@D)" go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

$(PG_CACHE)/postgres-%/bin/postgres:
	$(if $(CONDA),,$(error other Postgres versions come from conda-forge: install micromamba, mamba or conda))
	"$(CONDA)" create --yes --prefix "$(PG_CACHE)/postgres-$*" --channel conda-forge postgresql=$*
