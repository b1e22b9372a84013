BINARY := $(CURDIR)/bin/hongbao
# Where scripts/need puts programs that a plain user's PATH may lack.
export PATH := $(PATH):/usr/sbin:$(shell go env GOPATH)/bin
# Gin's MessagePack support is unused, and a tenth of the time that a build takes.
export GOFLAGS := $(shell go env GOFLAGS) -tags=nomsgpack
# Tests, their binary, vet and the linter share one way of compiling, the quickest with the race detector.
CHECK := GOGC=400 GOFLAGS="$(GOFLAGS) -race -trimpath '-gcflags=all=-l -dwarf=false' '-ldflags=-s -w'"
# What type-checks and tests the console. Building and running it needs no Node.
WEB_TOOLS := api/console/node_modules/.package-lock.json

.DEFAULT_GOAL := help
.PHONY: help run build test programs race lint bench chaos mutants dist fuzz

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-7s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: build ## Start the whole system on this machine, with its data in .data
	@scripts/need postgres redis
	bin/hongbao dev --data .data $(ARGS)

build: ## Build bin/hongbao
	go build -o bin/hongbao ./cmd/hongbao

test: programs race ## Run every test, on real servers and with the race detector
	$(CHECK) HONGBAO_TEST_BINARY="$(BINARY)-race" go test -count=1 -vet=off -timeout 60m -p 4 $(ARGS) ./...

programs: $(WEB_TOOLS)
	@scripts/need postgres redis etcd promtool amtool chromium pgbouncer cc dpkg-deb kcat npm curl jq openssl python3 zstd

race:
	$(CHECK) go build -o "$(BINARY)-race" ./cmd/hongbao

lint: $(WEB_TOOLS) ## Run go vet, tsc and golangci-lint, which also checks the import rules
	$(CHECK) go vet ./...
	cd api/console && npx tsc
	$(CHECK) scripts/lint ./...

bench: build ## Time the service beside its baselines; flags go in ARGS
	@scripts/need postgres redis
	HONGBAO_TEST_BINARY="$(BINARY)" go run ./test/bench/cmd $(ARGS)

chaos: build ## Check every promise under faults, on real nodes; flags go in ARGS
	@scripts/need postgres redis
	HONGBAO_TEST_BINARY="$(BINARY)" go run ./test/chaos/cmd $(ARGS)

mutants: ## See that make chaos fails on builds with a safeguard removed
	$(MAKE) chaos ARGS="-mutants . -seed 1 -faults 6 -stall-timeout 20s $(ARGS)"

dist: ## Build archives and Debian packages into dist/; PLATFORMS narrows them
	@scripts/need dpkg-deb
	scripts/dist

FUZZTIME ?= 2m
fuzz: ## Fuzz each parser in turn, for FUZZTIME (2m)
	@grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		echo "$$name"; \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s $(ARGS) "$${file%/*}" || exit; \
	done

$(WEB_TOOLS): api/console/package-lock.json
	@scripts/need npm
	cd api/console && npm ci --no-audit --no-fund
