# docker build --build-arg VERSION=$(git describe --tags --always) -t unbottle .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /out/unbottle \
      -ldflags "-s -w -X github.com/unbottle/unbottle/internal/cli.version=$VERSION" ./cmd/unbottle \
 && mkdir -m 1777 /out/tmp

# There is no pg_dump here, which `produce --ddl` needs: see "Containers" in docs/operations.md.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /out/ /
USER 65532:65532
ENTRYPOINT ["/unbottle"]
